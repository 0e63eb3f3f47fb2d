#pragma once

// Checks of an optimizer's settings.

#include <cmath>
#include <string_view>

#include "spool/core/error.h"

namespace spool::detail {

inline void check_size(std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0)
    fail("{} must be a number of at least 0, not {}", name, value);
}

inline void check_positive(std::string_view name, double value) {
  if (!(value > 0)) fail("{} must be positive, not {}", name, value);
}

inline void check_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) fail("{} must be at least 0 and below 1, not {}", name, value);
}

}  // namespace spool::detail
