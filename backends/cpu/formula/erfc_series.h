#pragma once

#include <array>

namespace spool::detail::cpu {

/// With t = 2 / (2 + x), erfc(x) = t exp(-x^2 + g(t)) for a g that is smooth and nearly flat. These
/// are g's Chebyshev coefficients for x from 0 to `erfc_limit`, past which erfc is 0 in f64.
inline constexpr double erfc_limit = 28;
inline constexpr double erfc_least_t = 2 / (2 + erfc_limit);
const std::array<double, 28>& erfc_series();

}  // namespace spool::detail::cpu
