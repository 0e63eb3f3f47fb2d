#pragma once

#include <functional>

namespace spool::detail {

/// A function of the step's length, at one length.
struct LinePoint {
  double length;
  double value;
  double slope;
};

/// Looks for a length that meets the strong Wolfe conditions, from `first_length` on. Failing that,
/// it gives the lowest point that has fallen enough, or else `start`, whose slope is negative.
/// A value that is not finite counts as too high.
LinePoint search_line(const std::function<LinePoint(double length)>& at, const LinePoint& start,
                      double first_length);

}  // namespace spool::detail
