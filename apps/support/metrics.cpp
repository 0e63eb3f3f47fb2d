#include "support/metrics.h"

#include <nlohmann/json.hpp>
#include <sstream>

namespace app {

using Json = nlohmann::ordered_json;

std::string to_line(const Metrics& metrics) {
  Json line;
  for (const auto& [name, value, key] : metrics) {
    (key.empty() ? line[name] : line[name][key]) =
        value.is_integer() ? Json(value.integer()) : Json(value.real());
  }
  return line.dump() + "\n";
}

std::int64_t last_step_of(const std::string& lines) {
  const std::vector<spool::Chart::Point> steps = curve_of(lines, "step", "step");
  return steps.empty() ? 0 : static_cast<std::int64_t>(steps.back().x);
}

std::vector<spool::Chart::Point> curve_of(const std::string& lines, const std::string& x,
                                          const std::string& y) {
  std::vector<spool::Chart::Point> points;
  std::istringstream stream(lines);
  for (std::string text; std::getline(stream, text);) {
    Json line = Json::parse(text);
    if (line[x].is_number() && line[y].is_number()) points.push_back({line[x], line[y]});
  }
  return points;
}

}  // namespace app
