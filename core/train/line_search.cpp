#include "spool/core/train/line_search.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace spool::detail {
namespace {

constexpr double least_share_of_fall = 1e-4;  // of what the first slope promises
constexpr double most_share_of_slope = 0.9;
constexpr int most_trials = 25;

/// The minimum of the cubic through both points, kept between two bounds; else their middle.
double interpolated(const LinePoint& a, const LinePoint& b, double bound, double other_bound) {
  const double bend = a.slope + b.slope - 3 * (a.value - b.value) / (a.length - b.length);
  const double root =
      std::copysign(std::sqrt(bend * bend - a.slope * b.slope), b.length - a.length);
  const double least =
      b.length - (b.length - a.length) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  if (!std::isfinite(least)) return (bound + other_bound) / 2;
  return std::clamp(least, std::min(bound, other_bound), std::max(bound, other_bound));
}

}  // namespace

LinePoint search_line(const std::function<LinePoint(double length)>& at, const LinePoint& start,
                      double first_length) {
  LinePoint best = start;
  std::optional<LinePoint> beyond;  // once known, a good length lies between this and `best`
  double length = first_length;
  for (int trial = 0; trial < most_trials; ++trial) {
    const LinePoint before = best;
    const LinePoint point = at(length);
    const bool has_fallen =
        std::isfinite(point.value) && std::isfinite(point.slope) &&
        point.value <= start.value + least_share_of_fall * length * start.slope &&
        point.value < best.value;
    if (!has_fallen) {
      beyond = point;
    } else {
      if (std::abs(point.slope) <= -most_share_of_slope * start.slope) return point;
      if (point.slope * (point.length - best.length) >= 0) beyond = best;
      best = point;
    }
    if (!beyond) {
      length = interpolated(before, best, 1.1 * length, 10 * length);
      continue;
    }
    const double margin = (beyond->length - best.length) / 10;
    length = interpolated(best, *beyond, best.length + margin, beyond->length - margin);
  }
  return best;
}

}  // namespace spool::detail
