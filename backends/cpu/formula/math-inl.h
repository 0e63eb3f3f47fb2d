// Functions of vectors with IEEE special values. Highway's own are accurate only within a range,
// and silently wrong outside it.

#if defined(SPOOL_CPU_FORMULA_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_FORMULA_MATH_INL_H
#undef SPOOL_CPU_FORMULA_MATH_INL_H
#else
#define SPOOL_CPU_FORMULA_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/series.h"
#include "spool/backends/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// For vectors of the tag `D`.
template <class D>
struct Math {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;
  static constexpr bool is_single = sizeof(T) == 4;

  static HWY_INLINE V splat(D d, double value) { return hn::Set(d, static_cast<T>(value)); }
  static HWY_INLINE V keep_nan(V x, V result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

  // Kernels take a denormal operand for zero. A root, a logarithm and a power can be far from what
  // zero gives, so these get at its value through its bits.

  /// The least normal number is 2^-lift.
  static constexpr int lift = is_single ? 126 : 1022;
  static HWY_INLINE auto is_below_normal(D d, V x) {
    return hn::Lt(hn::Abs(x), hn::Set(d, std::numeric_limits<T>::min()));
  }
  /// x 2^lift where `x` is a denormal or zero, and else `x`.
  static HWY_INLINE V lifted(D d, V x) {
    const V one = splat(d, 1);
    const V fraction = hn::CopySign(hn::Sub(hn::Or(hn::Abs(x), one), one), x);
    return hn::IfThenElse(is_below_normal(d, x), fraction, x);
  }

  static HWY_INLINE V sqrt(D d, V x) {
    const V root_of_lift = splat(d, is_single ? 0x1p-63 : 0x1p-511);
    return hn::Mul(hn::Sqrt(lifted(d, x)),
                   hn::IfThenElse(is_below_normal(d, x), root_of_lift, splat(d, 1)));
  }

  /// The standard library's function, lane by lane.
  template <class Function>
  static HWY_INLINE V by_lane(D d, V x, V y, Function function) {
    std::array<T, hn::MaxLanes(D())> xs;
    std::array<T, hn::MaxLanes(D())> ys;
    hn::StoreU(x, d, xs.data());
    hn::StoreU(y, d, ys.data());
    for (std::size_t lane = 0; lane < hn::Lanes(d); ++lane) xs[lane] = function(xs[lane], ys[lane]);
    return hn::LoadU(d, xs.data());
  }

  static HWY_INLINE V maximum(D, V a, V b) {
    return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  }
  static HWY_INLINE V minimum(D, V a, V b) {
    return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  }

  /// Just past both ends of exp's range, so that it overflows and underflows by itself.
  static HWY_INLINE V exponent_range(D d, V x) {
    return hn::Min(hn::Max(x, splat(d, is_single ? -105 : -746)), splat(d, is_single ? 89 : 710));
  }
  static HWY_INLINE V exp(D d, V x) { return keep_nan(x, hn::Exp(d, exponent_range(d, x))); }
  static HWY_INLINE V expm1(D d, V x) { return keep_nan(x, hn::Expm1(d, exponent_range(d, x))); }
  static HWY_INLINE V tanh(D d, V x) { return keep_nan(x, hn::Tanh(d, x)); }

  /// `inside`, where `x` is above `pole` and finite, and what a logarithm gives elsewhere.
  static HWY_INLINE V logarithm(D d, V x, V pole, V inside) {
    const V outside = hn::IfThenElse(hn::Eq(x, pole), hn::Neg(hn::Inf(d)), hn::NaN(d));
    return hn::IfThenElse(hn::Gt(x, pole), hn::IfThenElse(hn::IsInf(x), x, inside), outside);
  }
  static HWY_INLINE V log(D d, V x) {
    const V normal = lifted(d, x);
    const V added = hn::IfThenElseZero(is_below_normal(d, x), splat(d, lift * std::numbers::ln2));
    return logarithm(d, normal, hn::Zero(d), hn::Sub(hn::Log(d, normal), added));
  }
  static HWY_INLINE V log1p(D d, V x) { return logarithm(d, x, splat(d, -1), hn::Log1p(d, x)); }

  /// `usual` in the lanes where it `holds`, and the standard library's function in the others. A
  /// lane's result must not depend on its neighbours, since those past a tile's end hold anything.
  template <class Function>
  static HWY_INLINE V or_by_lane(D d, hn::Mask<D> holds, V usual, V x, V y, Function function) {
    if (hn::AllTrue(d, holds)) return usual;
    return hn::IfThenElse(holds, usual, by_lane(d, x, y, function));
  }

  static HWY_INLINE auto is_small_angle(D d, V x) { return hn::Le(hn::Abs(x), splat(d, 39000)); }
  static HWY_INLINE V sin(D d, V x) {
    return or_by_lane(d, is_small_angle(d, x), hn::Sin(d, x), x, x,
                      [](T a, T) { return std::sin(a); });
  }
  static HWY_INLINE V cos(D d, V x) {
    return or_by_lane(d, is_small_angle(d, x), hn::Cos(d, x), x, x,
                      [](T a, T) { return std::cos(a); });
  }

  /// The coefficients run from the highest power down.
  template <std::size_t Count>
  static HWY_INLINE V polynomial(D d, V x, const std::array<double, Count>& coefficients) {
    V sum = splat(d, coefficients[0]);
#pragma GCC unroll 16
    for (std::size_t k = 1; k < Count; ++k) sum = hn::MulAdd(sum, x, splat(d, coefficients[k]));
    return sum;
  }

  /// erfc of a size, as series.h says.
  static HWY_INLINE V upper_tail(D d, V size) {
    const V x = hn::Min(size, splat(d, is_single ? single_erfc_limit : erfc_limit));
    const V r = hn::Div(splat(d, 1), hn::Add(x, splat(d, 2)));
    if constexpr (is_single) {
      const V factor = hn::Mul(polynomial(d, hn::Mul(x, r), single_erfc_series), r);
      return hn::IfThenElseZero(hn::Eq(x, size),
                                hn::Mul(factor, hn::Exp(d, hn::Neg(hn::Mul(x, x)))));
    }
    const V t = hn::Add(r, r);
    const V u = hn::MulAdd(hn::Sub(t, splat(d, 1)), splat(d, 2 / (1 - erfc_least_t)), splat(d, 1));

    // Clenshaw's recurrence.
    static const auto& series = erfc_series();
    V next = hn::Zero(d);
    V after = hn::Zero(d);
    for (std::size_t k = series.size() - 1; k > 0; --k) {
      const V term = hn::MulAdd(hn::Add(u, u), next, hn::Sub(splat(d, series[k]), after));
      after = next;
      next = term;
    }
    const V g = hn::MulAdd(u, next, hn::Sub(splat(d, series[0]), after));
    return hn::Mul(t, exp(d, hn::NegMulAdd(x, x, g)));
  }

  static HWY_INLINE V erfc(D d, V x) {
    const V tail = upper_tail(d, hn::Abs(x));
    return keep_nan(x, hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(splat(d, 2), tail), tail));
  }

  /// Near 0, where 1 - erfc would cancel, it is the Taylor series.
  static HWY_INLINE V erf(D d, V x) {
    const V square = hn::Mul(x, x);
    const V near = polynomial(d, square, erf_series<T>);
    const V far = hn::CopySign(hn::Sub(splat(d, 1), upper_tail(d, hn::Abs(x))), x);
    return keep_nan(x, hn::IfThenElse(hn::Lt(square, splat(d, 0.25)), hn::Mul(near, x), far));
  }

  /// exp(y log x) loses as many bits as its exponent has before the point. For f32 it is done in
  /// f64, which has them to spare; f64 itself, and special values, take the standard pow.
  static HWY_INLINE V pow(D d, V x, V y) {
    // Highway's emulated targets saturate where the conversion back should overflow.
    if constexpr (is_single && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128) {
      const auto is_square = hn::Eq(y, splat(d, 2));
      if (hn::AllTrue(d, is_square)) return hn::Mul(x, x);
      const auto is_whole = hn::Eq(hn::Floor(y), y);
      const auto is_plain = hn::And(hn::And(hn::IsFinite(x), hn::IsFinite(y)),
                                    hn::Or(hn::Ge(lifted(d, x), hn::Zero(d)), is_whole));
      const V half = hn::Mul(y, splat(d, 0.5));
      const V size = positive_pow(d, hn::Abs(x), y);
      const auto is_odd = hn::AndNot(hn::Eq(hn::Floor(half), half), is_whole);
      const V plain = hn::IfThenElse(is_odd, hn::CopySign(size, x), size);
      const V any =
          hn::AllTrue(d, is_plain) ? plain : hn::IfThenElse(is_plain, plain, standard_pow(d, x, y));
      return hn::IfThenElse(is_square, hn::Mul(x, x), any);
    }
    return standard_pow(d, x, y);
  }

  static HWY_INLINE V standard_pow(D d, V x, V y) {
    const DenormalScope denormals(Denormals::keep);
    return by_lane(d, x, y, pow_in_this_mode<T>);
  }

  /// For a finite `x` of at least 0.
  static HWY_INLINE V positive_pow(D d, V x, V y) {
    // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and of 2.
    const hn::RebindToSigned<D> words;
    const auto bits = hn::BitCast(words, lifted(d, x));
    const auto whole =
        hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(words, splat(d, 1 / std::numbers::sqrt2))));
    const V f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(whole))), splat(d, 1));
    const V n =
        hn::Sub(hn::ConvertTo(d, whole), hn::IfThenElseZero(is_below_normal(d, x), splat(d, lift)));

    using Wide = hn::CappedTag<double, (hn::MaxLanes(D()) + 1) / 2>;
    const Wide wide;
    const hn::Rebind<float, Wide> part;
    std::array<std::array<T, hn::MaxLanes(D())>, 3> values;
    // Zero goes in as so low a power of two that only its power 0 is not 0 or infinite.
    hn::StoreU(hn::IfThenElse(hn::Eq(lifted(d, x), hn::Zero(d)), splat(d, -3e38), n), d,
               values[0].data());
    hn::StoreU(f, d, values[1].data());
    hn::StoreU(y, d, values[2].data());
    for (std::size_t i = 0; i < hn::Lanes(d); i += hn::Lanes(wide)) {
      const auto powers =
          Math<Wide>::power_of_split(wide, hn::PromoteTo(wide, hn::LoadU(part, &values[0][i])),
                                     hn::PromoteTo(wide, hn::LoadU(part, &values[1][i])),
                                     hn::PromoteTo(wide, hn::LoadU(part, &values[2][i])));
      hn::StoreU(hn::DemoteTo(part, powers), part, &values[0][i]);
    }
    return hn::LoadU(d, values[0].data());
  }

  /// (2^n (1 + f))^y in f64, but only with the range and the digits that f32 needs.
  static HWY_INLINE V power_of_split(D d, V n, V f, V y) {
    const V s = hn::Div(f, hn::Add(f, splat(d, 2)));
    const V exponent = hn::Mul(hn::MulAdd(polynomial(d, hn::Mul(s, s), log2_series), s, n), y);
    const V within = hn::Min(hn::Max(exponent, splat(d, -200)), splat(d, 200));
    // Next to 1.5 * 2^52 a double has no fraction, and its lowest bits count whole numbers.
    const V rounder = splat(d, 0x1.8p52 + 1023);
    const V whole = hn::Add(within, rounder);
    const V scale =
        hn::BitCast(d, hn::ShiftLeft<52>(hn::BitCast(hn::RebindToUnsigned<D>(), whole)));
    return hn::Mul(polynomial(d, hn::Sub(within, hn::Sub(whole, rounder)), exp2_series), scale);
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
