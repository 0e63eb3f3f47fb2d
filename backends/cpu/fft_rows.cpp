// The Fourier transform of one row. fft_plan.h has the method.

#include <algorithm>
#include <array>
#include <utility>

#include "spool/backends/cpu/fft_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/fft_rows.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// A vector of complex numbers.
template <class D>
struct Complex {
  using T = hn::TFromD<D>;
  hn::Vec<D> real;
  hn::Vec<D> imaginary;

  static HWY_INLINE Complex load(Split<const T> from) {
    return {hn::LoadU(D(), from.real), hn::LoadU(D(), from.imaginary)};
  }
  static HWY_INLINE Complex splat(Split<const T> from) {
    return {hn::Set(D(), *from.real), hn::Set(D(), *from.imaginary)};
  }
  HWY_INLINE void store(Split<T> to) const {
    hn::StoreU(real, D(), to.real);
    hn::StoreU(imaginary, D(), to.imaginary);
  }

  HWY_INLINE Complex operator+(const Complex& z) const {
    return {hn::Add(real, z.real), hn::Add(imaginary, z.imaginary)};
  }
  HWY_INLINE Complex operator-(const Complex& z) const {
    return {hn::Sub(real, z.real), hn::Sub(imaginary, z.imaginary)};
  }
  HWY_INLINE Complex operator*(const Complex& z) const {
    return {hn::NegMulAdd(imaginary, z.imaginary, hn::Mul(real, z.real)),
            hn::MulAdd(imaginary, z.real, hn::Mul(real, z.imaginary))};
  }
  HWY_INLINE Complex scaled(double factor) const {
    const auto scale = hn::Set(D(), static_cast<T>(factor));
    return {hn::Mul(real, scale), hn::Mul(imaginary, scale)};
  }
  HWY_INLINE Complex conjugate() const { return {real, hn::Neg(imaginary)}; }
  HWY_INLINE Complex over_i() const { return {imaginary, hn::Neg(real)}; }
  HWY_INLINE Complex reversed() const {
    return {hn::Reverse(D(), real), hn::Reverse(D(), imaginary)};
  }
};

/// The array is made whole, since GCC cannot compile Complex's default constructor for NEON.
template <class Z, int... K>
HWY_INLINE std::array<Z, sizeof...(K)> load_apart(Split<const typename Z::T> from, std::int64_t gap,
                                                  std::integer_sequence<int, K...> /*places*/) {
  return {Z::load(from + K * gap)...};
}

/// The transform of `Radix` numbers that lie `gap` apart.
template <int Radix, class Z>
HWY_INLINE std::array<Z, Radix> butterfly(Split<const typename Z::T> from, std::int64_t gap) {
  const auto x = load_apart<Z>(from, gap, std::make_integer_sequence<int, Radix>());
  if constexpr (Radix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (Radix == 3) {
    const Z middle = x[0] - (x[1] + x[2]).scaled(0.5);
    const Z side = (x[1] - x[2]).scaled(0.86602540378443865).over_i();  // sin(1/3 turn)
    return {x[0] + (x[1] + x[2]), middle + side, middle - side};
  } else if constexpr (Radix == 4) {
    const Z side = (x[1] - x[3]).over_i();
    return {(x[0] + x[2]) + (x[1] + x[3]), (x[0] - x[2]) + side, (x[0] + x[2]) - (x[1] + x[3]),
            (x[0] - x[2]) - side};
  } else {
    constexpr double cos1 = 0.30901699437494742;  // of 1/5 turn
    constexpr double sin1 = 0.95105651629515357;
    constexpr double cos2 = -0.80901699437494742;  // of 2/5
    constexpr double sin2 = 0.58778525229247313;
    const Z near = x[1] + x[4];
    const Z far = x[2] + x[3];
    const Z middle1 = x[0] + near.scaled(cos1) + far.scaled(cos2);
    const Z middle2 = x[0] + near.scaled(cos2) + far.scaled(cos1);
    const Z side1 = ((x[1] - x[4]).scaled(sin1) + (x[2] - x[3]).scaled(sin2)).over_i();
    const Z side2 = ((x[1] - x[4]).scaled(sin2) - (x[2] - x[3]).scaled(sin1)).over_i();
    return {x[0] + near + far, middle1 + side1, middle2 + side2, middle2 - side2, middle1 - side1};
  }
}

/// Splits each of `run` interleaved transforms into `Radix` of them: [Radix, butterflies, run]
/// becomes [butterflies, Radix, run].
template <int Radix, class T>
void pass(Split<const T> from, Split<T> to, Split<const T> twiddles, std::int64_t butterflies,
          std::int64_t run) {
  if constexpr (Radix == 4) {
    // The first pass has no runs yet, so its vectors go across butterflies.
    if (run == 1) {
      return for_lanes<T>(butterflies, [&](auto d, std::int64_t p) HWY_ATTR {
        using Z = Complex<decltype(d)>;
        auto y = butterfly<4, Z>(from + p, butterflies);
        for (int j = 1; j < 4; ++j) y[j] = y[j] * Z::load(twiddles + ((j - 1) * butterflies + p));
        hn::StoreInterleaved4(y[0].real, y[1].real, y[2].real, y[3].real, d, to.real + 4 * p);
        hn::StoreInterleaved4(y[0].imaginary, y[1].imaginary, y[2].imaginary, y[3].imaginary, d,
                              to.imaginary + 4 * p);
      });
    }
  }
  for (std::int64_t p = 0; p < butterflies; ++p) {
    for_lanes<T>(run, [&](auto d, std::int64_t q) HWY_ATTR {
      using Z = Complex<decltype(d)>;
      const auto y = butterfly<Radix, Z>(from + (p * run + q), butterflies * run);
      y[0].store(to + (Radix * p * run + q));
      for (int j = 1; j < Radix; ++j)
        (y[j] * Z::splat(twiddles + ((j - 1) * butterflies + p)))
            .store(to + ((Radix * p + j) * run + q));
    });
  }
}

/// The transforms of a plan, on two arrays in the scratch that take turns at holding the data.
template <class T>
class RowTransform {
 public:
  RowTransform(const FftPlan<T>& plan, Split<T> data, Split<T> spare)
      : plan_(plan), data_(data), spare_(spare) {}
  RowTransform(const FftPlan<T>& plan, T* scratch) : plan_(plan) {
    const std::int64_t pitch = plan.scratch_size() / 4;
    data_ = {scratch, scratch + pitch};
    spare_ = data_ + 2 * pitch;
  }

  void forward(const T* signal, T* spectrum) {
    const Split<T> bins = {spectrum, spectrum + plan_.bins()};
    const std::int64_t step = plan_.size / plan_.count;
    for (std::int64_t k = 0; step == 2 && k < plan_.count; ++k) {
      data_.real[k] = signal[2 * k];
      data_.imaginary[k] = signal[2 * k + 1];
    }
    if (step == 1) {
      std::copy_n(signal, plan_.count, data_.real);
      std::fill_n(data_.imaginary, plan_.count, T{0});
    }
    transform();
    if (step == 1) {
      std::copy_n(data_.real, plan_.bins(), bins.real);
      std::copy_n(data_.imaginary, plan_.bins(), bins.imaginary);
      return;
    }
    data_.real[plan_.count] = data_.real[0];
    data_.imaginary[plan_.count] = data_.imaginary[0];
    untangle<false>(data_, bins, 0.5);
  }

  /// Conjugating before and after makes the forward transform an inverse one.
  void inverse(const T* spectrum, T* signal) {
    const Split<const T> bins = {spectrum, spectrum + plan_.bins()};
    const std::int64_t count = plan_.count;
    const double scale = 1 / static_cast<double>(plan_.size);
    if (count == plan_.size) {
      for (std::int64_t k = 0; k < count; ++k) {
        data_.real[k] = static_cast<T>(scale) * bins.real[std::min(k, count - k)];
        data_.imaginary[k] = static_cast<T>(scale) *
                             (k < plan_.bins() ? -bins.imaginary[k] : bins.imaginary[count - k]);
      }
      transform();
      std::copy_n(data_.real, count, signal);
      return;
    }
    untangle<true>(bins, data_, scale);
    transform();
    for (std::int64_t k = 0; k < count; ++k) {
      signal[2 * k] = data_.real[k];
      signal[2 * k + 1] = -data_.imaginary[k];
    }
  }

  Split<T> run_passes() {
    Split<const T> twiddles = plan_.twiddles.data();
    std::int64_t run = 1;
    for (const int radix : plan_.radices) {
      const std::int64_t butterflies = plan_.padded / run / radix;
      constexpr std::array passes = {pass<2, T>, pass<3, T>, pass<4, T>, pass<5, T>};
      passes[radix - 2](data_, spare_, twiddles, butterflies, run);
      std::swap(data_, spare_);
      twiddles = twiddles + (radix - 1) * butterflies;
      run *= radix;
    }
    return data_;
  }

 private:
  void transform() {
    if (plan_.chirp.empty()) {
      run_passes();
      return;
    }
    multiply(plan_.chirp, plan_.count);
    std::fill(data_.real + plan_.count, data_.real + plan_.padded, T{0});
    std::fill(data_.imaginary + plan_.count, data_.imaginary + plan_.padded, T{0});
    run_passes();
    multiply(plan_.chirp_spectrum, plan_.padded);
    // Swapping the real and imaginary parts, before and after, also makes an inverse.
    std::swap(data_.real, data_.imaginary);
    run_passes();
    std::swap(data_.real, data_.imaginary);
    multiply(plan_.chirp, plan_.count);
  }

  void multiply(const ComplexTable<T>& table, std::int64_t count) {
    for_lanes<T>(count, [&](auto d, std::int64_t k) HWY_ATTR {
      using Z = Complex<decltype(d)>;
      (Z::load(data_ + k) * Z::load(table.data() + k)).store(data_ + k);
    });
  }

  /// Between the spectrum of a real signal and that of its samples in pairs. The way back is the
  /// same sum, of conjugates.
  template <bool Back>
  void untangle(Split<const T> from, Split<T> to, double scale) const {
    for_lanes<T>(plan_.count + 1, [&](auto d, std::int64_t k) HWY_ATTR {
      using Z = Complex<decltype(d)>;
      Z own = Z::load(from + k);
      Z mirrored = Z::load(from + (plan_.count + 1 - k - lanes_of(d))).reversed();
      Z& conjugated = Back ? own : mirrored;
      conjugated = conjugated.conjugate();
      const Z twiddle = Z::load(plan_.untangling.data() + k);
      (own + mirrored + (twiddle * (own - mirrored)).over_i()).scaled(scale).store(to + k);
    });
  }

  const FftPlan<T>& plan_;
  Split<T> data_{};
  Split<T> spare_{};
};

template <class T>
struct RowKernels {
  static void forward(const FftPlan<T>& plan, const T* signal, T* spectrum, T* scratch) {
    RowTransform(plan, scratch).forward(signal, spectrum);
  }
  static void inverse(const FftPlan<T>& plan, const T* spectrum, T* signal, T* scratch) {
    RowTransform(plan, scratch).inverse(spectrum, signal);
  }
  static Split<T> passes(const FftPlan<T>& plan, Split<T> data, Split<T> spare) {
    return RowTransform(plan, data, spare).run_passes();
  }
  static FftKernels<T> all() { return {forward, inverse, passes}; }
};

FftKernels<float> fft_singles() { return RowKernels<float>::all(); }
FftKernels<double> fft_doubles() { return RowKernels<double>::all(); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(fft_singles);
HWY_EXPORT(fft_doubles);

FftKernels<float> fft_kernels(float /*type*/) { return HWY_DYNAMIC_DISPATCH(fft_singles)(); }
FftKernels<double> fft_kernels(double /*type*/) { return HWY_DYNAMIC_DISPATCH(fft_doubles)(); }

}  // namespace spool::detail::cpu
#endif
