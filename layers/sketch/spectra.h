#pragma once

// Circular convolution is a product of spectra, and its gradient a product with the conjugate.

#include "spool/layers/authoring.h"

namespace spool::detail {

/// The shape of the spectrum of signals [..., D].
inline Shape spectrum_shape(const Shape& signal) {
  return signal.with(-1, signal[-1] / 2 + 1).inserted(-2, 2);
}

enum class Conjugate : std::uint8_t { no, yes };

/// The signal whose spectrum is a b, or a conj(b). The leading axes broadcast, and those that
/// `signal` lacks are summed over.
inline void from_product(const Context& c, const Tensor& a, const Tensor& b, Conjugate conjugate,
                         Destination signal) {
  static const Formula plain = [](Value ar, Value ai, Value br, Value bi) {
    return Values{ar * br - ai * bi, ai * br + ar * bi};
  };
  static const Formula mirrored = [](Value ar, Value ai, Value br, Value bi) {
    return Values{ar * br + ai * bi, ai * br - ar * bi};
  };
  const auto real = [](const Tensor& z) { return view::select(z, -2, 0); };
  const auto imaginary = [](const Tensor& z) { return view::select(z, -2, 1); };
  const Tensor product = c.workspace(spectrum_shape(signal.tensor().shape()), a.dtype());
  c.run(conjugate == Conjugate::yes ? mirrored : plain,
        {real(a), imaginary(a), real(b), imaginary(b)}, {real(product), imaginary(product)});
  c.backend().inverse_fft(product, signal);
}

}  // namespace spool::detail
