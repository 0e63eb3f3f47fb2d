#include "spool/core/error.h"

namespace spool::detail {

void throw_error(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

}  // namespace spool::detail
