#pragma once

#include <cstdlib>
#include <string_view>

#include "spool/core/error.h"

namespace spool::detail {

/// Reads an environment variable that may be `on`, which is the default, or `off`.
inline bool is_switched_off(const char* name) {
  const char* variable = std::getenv(name);
  const std::string_view setting = variable != nullptr ? variable : "";
  if (!setting.empty() && setting != "on" && setting != "off")
    fail("{} must be on or off, not '{}'", name, setting);
  return setting == "off";
}

}  // namespace spool::detail
