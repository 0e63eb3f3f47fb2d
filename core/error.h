#pragma once

#include <fmt/core.h>
// Programs get fmt::format from Spool's headers. Since fmt 11, only this heavier one declares it.
#if FMT_VERSION >= 110000
#include <fmt/format.h>
#endif

#include <stdexcept>

namespace spool {

/// A caller's mistake, or a fault in the caller's data or files.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

/// Prints anything that has a `to_string`, without the weight of <fmt/format.h>.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace detail

/// Throws an `Error`. Inside a layer, the engine puts the layer's name in front of the message.
template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> format,
                       const Arguments&... arguments) {
#if FMT_VERSION >= 100000
  detail::throw_error(format.get(), fmt::make_format_args(arguments...));
#else
  detail::throw_error(format, fmt::make_format_args(arguments...));
#endif
}

}  // namespace spool
