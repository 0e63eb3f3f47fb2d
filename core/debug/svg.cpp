#include "spool/core/debug/svg.h"

#include "spool/core/debug/charts.h"
#include "spool/core/files/atomic_file.h"
#include "spool/core/files/utf8.h"

namespace spool {

std::string detail::svg::label(double x, double y, std::string_view anchor, std::string_view text) {
  std::string escaped;
  for (const char c : as_utf8(text)) {
    if (c == '&' || c == '<' || c == '>') {
      escaped += fmt::format("&#{};", int{c});
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;  // XML has no control characters
    }
    // It also lacks these two, which are no characters.
    if (escaped.ends_with("\uFFFE") || escaped.ends_with("\uFFFF"))
      escaped.replace(escaped.size() - 3, 3, "\uFFFD");
  }
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     escaped);
}

std::string detail::svg::page(double width, double height, std::string_view contents) {
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      width, height, contents);
}

void save_svg(const Path& path, std::string_view picture) {
  detail::AtomicFile file(path.string());
  file.write(picture);
  file.commit();
}

}  // namespace spool
