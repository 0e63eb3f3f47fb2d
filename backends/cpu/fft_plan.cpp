#include "spool/backends/cpu/fft_plan.h"

#include <cmath>
#include <numbers>
#include <optional>

namespace spool::detail::cpu {
namespace {

/// Fours come first: each pass lengthens the runs that the next one can load as vectors.
std::optional<std::vector<int>> radices_of(std::int64_t length) {
  std::vector<int> radices;
  for (const int radix : {4, 2, 3, 5}) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

}  // namespace

template <class T>
void ComplexTable<T>::add_root(std::int64_t numerator, std::int64_t denominator) {
  const double angle =
      -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator);
  real_.push_back(static_cast<T>(std::cos(angle)));
  imaginary_.push_back(static_cast<T>(std::sin(angle)));
}

template <class T>
FftPlan<T>::FftPlan(std::int64_t samples)
    : size(samples), count(size % 2 == 0 ? size / 2 : size), padded(count) {
  std::optional<std::vector<int>> found = radices_of(padded);
  for (std::int64_t longer = (2 * count + 15) / 16 * 16; !found; longer += 16)
    found = radices_of(padded = longer);
  radices = *found;

  std::int64_t length = padded;
  for (const int radix : radices) {
    for (int j = 1; j < radix; ++j) {
      for (std::int64_t butterfly = 0; butterfly < length / radix; ++butterfly)
        twiddles.add_root(j * butterfly, length);
    }
    length /= radix;
  }
  for (std::int64_t k = 0; size % 2 == 0 && k <= count; ++k) untangling.add_root(k, size);
  if (padded == count) return;

  ComplexTable<T> spare;
  spare.resize(padded);
  chirp_spectrum.resize(padded);
  const Split<T> kernel = chirp_spectrum.data();
  for (std::int64_t k = 0, square = 0; k < count; square = (square + 2 * k++ + 1) % (2 * count)) {
    chirp.add_root(square, 2 * count);
    const std::int64_t mirrored = (padded - k) % padded;
    kernel.real[k] = kernel.real[mirrored] = chirp.data().real[k] / static_cast<T>(padded);
    kernel.imaginary[k] = kernel.imaginary[mirrored] =
        -chirp.data().imaginary[k] / static_cast<T>(padded);
  }
  if (fft_kernels(T{}).passes(*this, kernel, spare.data()).real != kernel.real)
    chirp_spectrum = std::move(spare);
}

template struct FftPlan<float>;
template struct FftPlan<double>;

}  // namespace spool::detail::cpu
