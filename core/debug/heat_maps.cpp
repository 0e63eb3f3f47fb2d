#include <algorithm>
#include <array>
#include <cmath>

#include "spool/core/debug/charts.h"
#include "spool/core/debug/svg.h"

namespace spool {
namespace {

constexpr int shades = 32;

/// One path for each shade, on a black ground, with cells of size 1.
std::string draw_cells(const Tensor& map) {
  const std::vector<float> values = map.to_vector<float>();
  const std::int64_t rows = map.size(1);
  std::array<std::string, shades + 1> paths;
  for (std::int64_t n = 0; n < std::ssize(values); ++n) {
    const long shade = values[n] > 0 ? std::lround(std::min(values[n], 1.0F) * shades) : 0;
    if (shade > 0) paths.at(shade) += fmt::format("M{} {}h1v1h-1z", n / rows, n % rows);
  }
  std::string cells = fmt::format("<rect width='{}' height='{}'/>\n", map.size(0), rows);
  for (int shade = 1; shade <= shades; ++shade) {
    if (paths.at(shade).empty()) continue;
    cells += fmt::format("<path fill='#{0:02x}{0:02x}{0:02x}' d='{1}'/>\n", 255 * shade / shades,
                         paths.at(shade));
  }
  return cells;
}

}  // namespace

std::string draw_heat_maps(const std::vector<HeatMap>& maps, std::string_view x_label) {
  constexpr double margin = 16;
  constexpr double title_height = 26;
  if (maps.empty()) fail("there is no heat map to draw");
  for (const auto& [title, values] : maps) {
    if (values.rank() != 2 || values.count() == 0 || values.size(0) != maps[0].values.size(0))
      fail("the heat map '{}' is {}, but must be [columns, rows] with the columns of the first",
           title, values.shape());
  }
  const std::int64_t columns = maps[0].values.size(0);
  const double cell_width = std::clamp(std::floor(720 / static_cast<double>(columns)), 1.0, 16.0);
  const double right = margin + cell_width * static_cast<double>(columns);

  std::string contents;
  double y = 0;
  for (const auto& [title, values] : maps) {
    const auto rows = static_cast<double>(values.size(1));
    const double cell_height = std::clamp(std::floor(200 / rows), 1.0, 8.0);
    y += title_height;
    contents += detail::svg::label(margin, y - 6, "start", title);
    contents += fmt::format(
        "<g transform='translate({} {}) scale({} {})' shape-rendering='crispEdges'>\n{}</g>\n",
        margin, y, cell_width, cell_height, draw_cells(values));
    y += rows * cell_height;
  }
  contents += detail::svg::label(margin, y + 18, "start", fmt::format("{} \u2192", x_label));
  return detail::svg::page(std::max(right + margin, 320.0), y + title_height, contents);
}

}  // namespace spool
