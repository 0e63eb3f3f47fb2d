// The inner product of two sketches, <T(x), T(y)>, estimates <x, y>^2 without bias, and for unit
// vectors its variance is at most 8 / D.

#include <spool/spool.h>

#include <cmath>

#include "sketch/options.h"

namespace sketch {

using namespace spool;

void tabulate_error(const ErrorOptions& options) {
  constexpr std::int64_t channels = 64;
  // Features after a ReLU are not negative, so neither are these.
  const Tensor raw = relu(normal({2, 1, channels}));
  const Tensor pair = raw / norm(raw, {.axis = 2, .keepdims = true});
  const auto inner_product = [](const Tensor& two) {
    return sum(select(two, 0, 0) * select(two, 0, 1)).item();
  };
  const double truth = std::pow(inner_product(pair), 2);

  fmt::print(
      "<x, y>^2 = {:.4f} for two unit vectors of {} channels; {} fresh tables for each dim\n\n",
      truth, channels, options.trials);
  fmt::print("{:>8} {:>11} {:>15} {:>11} {:>12}\n", "dim", "bias", "standard error", "variance",
             "bound 8/dim");
  const auto trials = static_cast<double>(options.trials);
  for (const std::int64_t dim : options.dims) {
    double bias = 0;
    double mean_square = 0;
    for (std::int64_t trial = 0; trial < options.trials; ++trial) {
      const double error =
          inner_product(CompactBilinear(channels, channels, dim)(pair, pair)) - truth;
      bias += error / trials;
      mean_square += error * error / trials;
    }
    const double variance = (mean_square - bias * bias) * trials / (trials - 1);
    fmt::print("{:>8} {:>+11.6f} {:>15.6f} {:>11.6f} {:>12.6f}\n", dim, bias,
               std::sqrt(variance / trials), variance, 8 / static_cast<double>(dim));
  }
}

}  // namespace sketch
