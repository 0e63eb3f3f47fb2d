#pragma once

#include <spool/core/debug/charts.h>
#include <spool/core/tensor/scalar.h>

#include <string>
#include <vector>

namespace app {

struct Metric {
  std::string name;
  spool::Scalar value;
  std::string key{};  ///< if there is one, `name` is a map and the value goes under it
};
using Metrics = std::vector<Metric>;

/// One line of JSON.
std::string to_line(const Metrics& metrics);

/// The step of the last line, or 0 if there is none.
std::int64_t last_step_of(const std::string& lines);

/// The values of `y` against those of `x`, from the lines that have both.
std::vector<spool::Chart::Point> curve_of(const std::string& lines, const std::string& x,
                                          const std::string& y);

}  // namespace app
