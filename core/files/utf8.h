#pragma once

#include <string>
#include <string_view>

namespace spool::detail {

/// `text` with U+FFFD in the place of any bytes that are not UTF-8. For them, the readers of many
/// formats would refuse the whole file.
std::string as_utf8(std::string_view text);

}  // namespace spool::detail
