#pragma once

// What the pictures have in common.

#include <string>
#include <string_view>

namespace spool::detail::svg {

/// `text` may be anything: it is shown, and never read as markup.
std::string label(double x, double y, std::string_view anchor, std::string_view text);

std::string page(double width, double height, std::string_view contents);

}  // namespace spool::detail::svg
