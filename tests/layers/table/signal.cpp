#include <cmath>
#include <numbers>

#include "layers/table/rows.h"

namespace table {
namespace {

/// The real or the imaginary part of exp(-2 pi i turns / n).
double wave(std::int64_t part, std::int64_t turns, std::int64_t n) {
  const double angle =
      -2 * std::numbers::pi * static_cast<double>(turns % n) / static_cast<double>(n);
  return part == 0 ? std::cos(angle) : std::sin(angle);
}

Row forward_transform(std::int64_t n) {
  const auto reference = [=](In in) {
    return Arrays{tabulate({in[0].size(0), in[0].size(1), n / 2 + 1, 2}, [&](const Index& i) {
      return sum_over(
          n, [&](std::int64_t t) { return in[0].at({i[0], i[1], t}) * wave(i[3], i[2] * t, n); });
    })};
  };
  return up_to(large, {"rfft", {{{B, N, n}}}, reference, {{"are empty", {{{2, 0}}}}}});
}

Row inverse_transform(std::int64_t n) {
  const auto reference = [=](In in) {
    return Arrays{tabulate({in[0].size(0), in[0].size(1), n}, [&](const Index& i) {
      return sum_over(2 * (n / 2 + 1), [&](std::int64_t term) {
        const std::int64_t bin = term / 2;
        const double share = (bin == 0 || 2 * bin == n ? 1 : 2) / static_cast<double>(n);
        return share * in[0].at({i[0], i[1], bin, term % 2}) * wave(term % 2, bin * i[2], n);
      });
    })};
  };
  return up_to(large, {"irfft n=" + std::to_string(n),
                       {{{B, N, n / 2 + 1, 2}}},
                       reference,
                       {{"[3, 2]", {{{4, 2}}}, "n=4"}}});
}

}  // namespace

Rows signal_rows() {
  return {forward_transform(4), forward_transform(5), inverse_transform(4), inverse_transform(5)};
}

}  // namespace table
