#pragma once

// The coefficients of functions, for the interpreter and for machine code.

#include <array>
#include <numbers>

namespace spool::detail::cpu {

/// The first part of log 2 is so short that its product with an exponent is exact.
inline constexpr double ln2_high = 0.693359375;
inline constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// In f32, exp(r) = 1 + r + r^2 p(r), for r up to log(2) / 2 in size. These are the coefficients of
/// p's Taylor series from the highest power down.
inline constexpr std::array exp_series = {1.0 / 5040, 1.0 / 720, 1.0 / 120,
                                          1.0 / 24,   1.0 / 6,   1.0 / 2};

/// With t = 2 / (2 + x), erfc(x) = t exp(-x^2 + g(t)) for a g that is smooth and nearly flat. These
/// are g's Chebyshev coefficients for x from 0 to `erfc_limit`, past which erfc is 0 in f64.
inline constexpr double erfc_limit = 28;
inline constexpr double erfc_least_t = 2 / (2 + erfc_limit);
const std::array<double, 28>& erfc_series();

/// In f32, erfc(x) = exp(-x^2) p(x / (x + 2)) / (x + 2), for x from 0 to `single_erfc_limit`, where
/// it has underflowed. These are p's coefficients from the highest power down, fitted for the least
/// relative error, which is 1.2e-7.
inline constexpr double single_erfc_limit = 9.4;
inline constexpr std::array single_erfc_series = {-0.116442457,  0.370119125,  -0.289927542,
                                                  -0.0524195321, -0.235281363, 0.429095984,
                                                  0.972540677,   -2.5135057,   2.0};

/// Below 0.5, where 1 - erfc would cancel, erf(x) = x p(x^2). These are the coefficients of p's
/// Taylor series from the highest power down, as many as `T` needs.
template <class T>
inline constexpr auto erf_series = [] {
  std::array<double, sizeof(T) == 4 ? 7 : 14> series{};
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n < std::ssize(series); term /= -++n) series.rbegin()[n] = term / (2 * n + 1);
  return series;
}();

// A power in f32 is computed in f64 from these two Taylor series, to about 1e-10.

/// log2(1 + f) = s p(s^2), for s = f / (2 + f) and 1 + f between the square roots of 1/2 and of 2.
inline constexpr auto log2_series = [] {
  std::array<double, 7> series{};
  for (int n = 0; n < 7; ++n) series.rbegin()[n] = 2 * std::numbers::log2e / (2 * n + 1);
  return series;
}();

/// 2^x = p(x), for x from -1/2 to 1/2.
inline constexpr auto exp2_series = [] {
  std::array<double, 10> series{};
  double term = 1;
  for (int n = 0; n < 10; term *= std::numbers::ln2 / ++n) series.rbegin()[n] = term;
  return series;
}();

}  // namespace spool::detail::cpu
