#pragma once

// What the pictures have in common. Labels are the programs' own words, and go in as they are.

#include <fmt/format.h>

#include <string>

namespace app::svg {

inline std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     text);
}

inline std::string page(double width, double height, std::string_view contents) {
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      width, height, contents);
}

}  // namespace app::svg
