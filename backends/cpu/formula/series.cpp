#include "spool/backends/cpu/formula/series.h"

#include <cmath>
#include <numbers>

namespace spool::detail::cpu {

const std::array<double, 28>& erfc_series() {
  static const auto series = [] {
    constexpr int nodes = 64;
    std::array<long double, 28> sums{};
    for (int node = 0; node < nodes; ++node) {
      const long double angle = std::numbers::pi_v<long double> * (node + 0.5L) / nodes;
      const long double t =
          std::lerp(static_cast<long double>(erfc_least_t), 1.0L, (1 + std::cos(angle)) / 2);
      const long double x = 2 / t - 2;
      const long double g = std::log(std::erfc(x) / t) + x * x;
      for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += g * std::cos(k * angle);
    }
    std::array<double, 28> coefficients{};
    for (std::size_t k = 0; k < sums.size(); ++k)
      coefficients[k] = static_cast<double>(sums[k] * (k == 0 ? 1 : 2) / nodes);
    return coefficients;
  }();
  return series;
}

}  // namespace spool::detail::cpu
