#pragma once

#include <algorithm>
#include <vector>

#include "support/stopwatch.h"

namespace bench {

template <class Work>
double seconds_of(const Work& work) {
  const app::Stopwatch stopwatch;
  work();
  return stopwatch.seconds();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// Calls `sample` at least five times, and for at least `seconds`.
template <class Sample>
void repeat_for(double seconds, const Sample& sample) {
  const app::Stopwatch stopwatch;
  for (int count = 0; count < 5 || stopwatch.seconds() < seconds; ++count) sample();
}

}  // namespace bench
