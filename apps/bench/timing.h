#pragma once

#include <spool/core/runtime/runtime.h>

#include <algorithm>
#include <vector>

#include "support/stopwatch.h"

namespace bench {

/// Until the device has done it.
template <class Work>
double seconds_of(const Work& work) {
  spool::Backend& backend = spool::Runtime::current().backend();
  backend.synchronize();
  const app::Stopwatch stopwatch;
  work();
  backend.synchronize();
  return stopwatch.seconds();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// Calls `sample` at least `least` times, and for at least `seconds`.
template <class Sample>
void repeat_for(double seconds, const Sample& sample, int least = 5) {
  const app::Stopwatch stopwatch;
  for (int count = 0; count < least || stopwatch.seconds() < seconds; ++count) sample();
}

}  // namespace bench
