#include "spool/core/debug/charts.h"

#include <algorithm>
#include <cmath>

#include "spool/core/debug/svg.h"

namespace spool {
namespace {

using detail::svg::label;

constexpr double panel_width = 440;
constexpr double panel_height = 320;

/// Maps values to pixels, between round numbers.
class Scale {
 public:
  Scale(double least, double most, double first_pixel, double last_pixel)
      : first_pixel_(first_pixel), last_pixel_(last_pixel) {
    const bool is_flat = most - least <= 1e-9 * std::abs(most) + 1e-300;
    const double size = std::abs(most) > 1e-300 ? std::abs(most) : 1;
    const double rough = (is_flat ? size : most - least) / 6;
    step_ = std::pow(10, std::floor(std::log10(rough)));
    step_ *= std::ranges::min({1, 2, 5, 10}, {},
                              [&](int factor) { return factor * step_ < rough ? 100 : factor; });
    first_ = std::floor(least / step_);
    intervals_ = std::max(static_cast<int>(std::ceil(most / step_) - first_), 1);
  }

  double pixel(double value) const {
    return std::lerp(first_pixel_, last_pixel_, (value / step_ - first_) / intervals_);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int n = 0; n <= intervals_; ++n) values.push_back((first_ + n) * step_);
    return values;
  }

 private:
  double first_pixel_;
  double last_pixel_;
  double step_;
  double first_;
  int intervals_;
};

std::string draw_chart(Chart chart, double offset) {
  const double left = offset + 60;
  const double right = offset + panel_width - 25;
  const double top = 40;
  const double bottom = panel_height - 50;
  std::string svg = label((left + right) / 2, top - 16, "middle", chart.title) +
                    label((left + right) / 2, bottom + 38, "middle", chart.x_label);
  // A little short of infinity, so that the round numbers beyond the points are finite too.
  std::erase_if(chart.points, [](const Chart::Point& point) {
    return !(std::abs(point.x) + std::abs(point.y) < 1e307);
  });
  if (chart.points.empty()) return svg;

  const auto [lowest, highest] = std::ranges::minmax(chart.points, {}, &Chart::Point::y);
  const auto [first, last] = std::ranges::minmax(chart.points, {}, &Chart::Point::x);
  const Scale across(first.x, last.x, left, right);
  const Scale up(lowest.y, highest.y, bottom, top);
  for (const double x : across.ticks())
    svg += label(across.pixel(x), bottom + 18, "middle", fmt::format("{:.10g}", x));
  for (const double y : up.ticks()) {
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", left, up.pixel(y), right);
    svg += label(left - 8, up.pixel(y) + 4, "end", fmt::format("{:.10g}", y));
  }
  std::string line;
  for (const auto& [x, y] : chart.points) {
    line += fmt::format("{:.1f},{:.1f} ", across.pixel(x), up.pixel(y));
    if (chart.points.size() <= 20)
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='#1f6fb2'/>\n",
                         across.pixel(x), up.pixel(y));
  }
  return svg +
         fmt::format("<polyline points='{}' fill='none' stroke='#1f6fb2' stroke-width='1.5'/>\n",
                     line);
}

}  // namespace

std::string draw_charts(const std::vector<Chart>& charts) {
  std::string panels;
  double width = 0;
  for (const Chart& chart : charts) {
    panels += draw_chart(chart, width);
    width += panel_width;
  }
  return detail::svg::page(width, panel_height, panels);
}

}  // namespace spool
