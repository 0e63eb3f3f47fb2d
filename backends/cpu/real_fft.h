#pragma once

#include <complex>
#include <cstdint>
#include <kissfft/kissfft.hh>
#include <numbers>
#include <vector>

namespace spool::detail::cpu {

/// exp(-2 pi i numerator / denominator)
template <class T>
std::complex<T> root_of_unity(std::int64_t numerator, std::int64_t denominator) {
  const double turns = static_cast<double>(numerator) / static_cast<double>(denominator);
  return std::complex<T>(std::polar(1.0, -2 * std::numbers::pi * turns));
}

/// The forward transform of any length in O(n log n). Threads may share one.
///
/// KISS FFT is that fast, and free of shared state, only for lengths made of 2, 3 and 5. Any other
/// becomes a convolution with a chirp at such a length, by Bluestein's identity
/// 2 j k = j^2 + k^2 - (k - j)^2.
template <class T>
class ComplexFft {
 public:
  using Complex = std::complex<T>;

  explicit ComplexFft(std::int64_t size)
      : size_(size),
        padded_(is_smooth(size) ? size : next_smooth(2 * size - 1)),
        kiss_(padded_, false) {
    if (padded_ == size_) return;
    std::vector<Complex> kernel(padded_);
    for (std::int64_t k = 0, square = 0; k < size; square = (square + 2 * k++ + 1) % (2 * size)) {
      chirp_.push_back(root_of_unity<T>(square, 2 * size));
      kernel[k] = kernel[(padded_ - k) % padded_] = std::conj(chirp_[k]) / static_cast<T>(padded_);
    }
    kernel_spectrum_.resize(padded_);
    kiss_.transform(kernel.data(), kernel_spectrum_.data());
  }

  std::int64_t size() const { return size_; }
  std::int64_t scratch_size() const { return chirp_.empty() ? 0 : 2 * padded_; }

  void transform(const Complex* in, Complex* out, Complex* scratch) const {
    if (size_ == 1) {
      *out = *in;
      return;
    }
    if (chirp_.empty()) return kiss_.transform(in, out);
    Complex* a = scratch;
    Complex* b = scratch + padded_;
    for (std::int64_t k = 0; k < padded_; ++k) a[k] = k < size_ ? in[k] * chirp_[k] : Complex();
    kiss_.transform(a, b);
    // Conjugating before and after makes the forward transform an inverse one.
    for (std::int64_t k = 0; k < padded_; ++k) b[k] = std::conj(b[k] * kernel_spectrum_[k]);
    kiss_.transform(b, a);
    for (std::int64_t k = 0; k < size_; ++k) out[k] = std::conj(a[k]) * chirp_[k];
  }

 private:
  static bool is_smooth(std::int64_t size) {
    for (const int factor : {2, 3, 5}) {
      while (size % factor == 0) size /= factor;
    }
    return size == 1;
  }
  static std::int64_t next_smooth(std::int64_t size) {
    while (!is_smooth(size)) ++size;
    return size;
  }

  std::int64_t size_;
  std::int64_t padded_;
  kissfft<T> kiss_;
  std::vector<Complex> chirp_;
  std::vector<Complex> kernel_spectrum_;
};

/// The transform of a real signal, and its inverse. An even length is taken as half as many complex
/// numbers, even samples as real parts and odd as imaginary, whose spectra are then separated.
template <class T>
class RealFft {
 public:
  using Complex = std::complex<T>;

  explicit RealFft(std::int64_t size) : size_(size), complex_(size % 2 == 0 ? size / 2 : size) {
    for (std::int64_t k = 0; size % 2 == 0 && k <= size / 2; ++k)
      twiddles_.push_back(root_of_unity<T>(k, size));
  }

  std::int64_t bins() const { return size_ / 2 + 1; }
  /// In complex numbers.
  std::int64_t scratch_size() const { return 2 * complex_.size() + 1 + complex_.scratch_size(); }

  /// `spectrum` gets `bins()` real parts, and then the imaginary ones.
  void forward(const T* signal, T* spectrum, Complex* scratch) const {
    const std::int64_t count = complex_.size();
    Complex* z = scratch + count;
    const auto set = [&](std::int64_t k, Complex value) {
      spectrum[k] = value.real();
      spectrum[bins() + k] = value.imag();
    };
    if (twiddles_.empty()) {
      std::copy_n(signal, count, scratch);
      complex_.transform(scratch, z, z + count + 1);
      for (std::int64_t k = 0; k < bins(); ++k) set(k, z[k]);
      return;
    }
    complex_.transform(reinterpret_cast<const Complex*>(signal), z, z + count + 1);
    z[count] = z[0];
    for (std::int64_t k = 0; k <= count; ++k) {
      const Complex mirrored = std::conj(z[count - k]);
      set(k, T{0.5} * (z[k] + mirrored - times_i(twiddles_[k] * (z[k] - mirrored))));
    }
  }

  void inverse(const T* spectrum, T* signal, Complex* scratch) const {
    const std::int64_t count = complex_.size();
    const T scale = 1 / static_cast<T>(size_);
    Complex* z = scratch + count;
    const auto at = [&](std::int64_t k) { return Complex(spectrum[k], spectrum[bins() + k]); };
    if (twiddles_.empty()) {
      for (std::int64_t k = 0; k < count; ++k)
        scratch[k] = k < bins() ? std::conj(at(k)) : at(count - k);
      complex_.transform(scratch, z, z + count + 1);
      for (std::int64_t n = 0; n < count; ++n) signal[n] = scale * z[n].real();
      return;
    }
    for (std::int64_t k = 0; k < count; ++k) {
      const Complex own = std::conj(at(k));
      const Complex mirrored = at(count - k);
      scratch[k] = own + mirrored - times_i(twiddles_[k] * (own - mirrored));
    }
    complex_.transform(scratch, z, z + count + 1);
    for (std::int64_t n = 0; n < count; ++n) {
      signal[2 * n] = scale * z[n].real();
      signal[2 * n + 1] = -scale * z[n].imag();
    }
  }

 private:
  static Complex times_i(Complex z) { return {-z.imag(), z.real()}; }

  std::int64_t size_;
  ComplexFft<T> complex_;
  std::vector<Complex> twiddles_;
};

}  // namespace spool::detail::cpu
