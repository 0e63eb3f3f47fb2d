// Functions as a range reduction and a polynomial, which is mostly a Taylor series. Both widths of
// vector run the same operations, so that they give the same bits.

#include <cmath>
#include <limits>
#include <numbers>

#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/series.h"
#include "spool/backends/cpu/replay/machine_code/vector_code.h"

namespace spool::detail::cpu {
namespace {

constexpr std::uint32_t sign_bit = 0x8000'0000;
constexpr double endless = std::numeric_limits<double>::infinity();
// Next to these, a number has no fraction, and its lowest bits count whole numbers.
constexpr double whole_floats = 0x1.8p23;
constexpr double whole_doubles = 0x1.8p52;

/// The coefficients run from the highest power down.
template <class Coefficients = std::initializer_list<double>>
Vector polynomial(VectorWriter& w, Vector x, const Coefficients& coefficients) {
  Vector sum;
  for (const double coefficient : coefficients)
    sum = sum ? w.emit(Code::mul_add, sum, x, w.real(coefficient)) : w.real(coefficient);
  return sum;
}

Vector size_of_real(VectorWriter& w, Vector x) {
  return w.emit(Code::bit_and, x, w.word(~sign_bit));
}

/// exp(x + small) = 2^n (1 + rest)
struct Reduced {
  Reduced(VectorWriter& w, Vector x, int bias, Vector small = {}) {
    const Vector rounder = w.real(whole_floats + bias);
    exponent = w.emit(Code::mul_add, x, w.real(std::numbers::log2e), rounder);
    const Vector n = w.emit(Code::sub, exponent, rounder);
    Vector coarse = w.emit(Code::neg_mul_add, n, w.real(ln2_high), x);
    if (small) coarse = w.emit(Code::add, coarse, small);
    const Vector r = w.emit(Code::neg_mul_add, n, w.real(ln2_low), coarse);
    const Vector tail = polynomial(w, r, exp_series);
    rest = w.emit(Code::mul_add, tail, w.emit(Code::mul, r, r), r);
  }

  Vector exponent;  // n + bias, in its lowest bits
  Vector rest;
};

/// 2^n comes as two factors, so that their product may overflow or be subnormal.
struct Exponential {
  Exponential(VectorWriter& w, Vector x) {
    const Vector within = w.emit(Code::smaller, w.real(89), w.emit(Code::larger, w.real(-105), x));
    const Reduced reduced(w, within, 2 * 127);
    const Vector half = w.emit(Code::shift_right, reduced.exponent, 1);
    first = w.emit(Code::shift_left, half, 23);
    second = w.emit(Code::shift_left, w.emit(Code::sub_words, reduced.exponent, half), 23);
    rest = reduced.rest;
    value = w.emit(Code::mul, w.emit(Code::mul_add, rest, first, first), second);
  }

  Vector first;
  Vector second;
  Vector rest;
  Vector value;
};

/// scale (1 + rest) - 1
Vector less_one(VectorWriter& w, Vector scale, Vector rest) {
  return w.emit(Code::mul_add, rest, scale, w.emit(Code::sub, scale, w.real(1)));
}

/// For a result that has the sign of `x` unless it is 0.
Vector signed_like(VectorWriter& w, Vector result, Vector x) {
  return w.emit(Code::bit_or, result, w.emit(Code::bit_and, x, w.word(sign_bit)));
}

/// A normal x as 2^n (1 + f), with 1 + f between the square roots of 1/2 and of 2.
struct Split {
  Split(VectorWriter& w, Vector x) {
    const Vector whole =
        w.emit(Code::shift_right, w.emit(Code::sub_words, x, w.real(1 / std::numbers::sqrt2)), 23);
    f = w.emit(Code::sub, w.emit(Code::sub_words, x, w.emit(Code::shift_left, whole, 23)),
               w.real(1));
    n = w.emit(Code::words_to_real, whole);
  }

  Vector n;
  Vector f;
};

/// log(x) + `small`, where x is positive and finite.
Vector logarithm(VectorWriter& w, Vector x, Vector small) {
  const Vector is_subnormal = w.emit(Code::less, x, w.real(std::numeric_limits<float>::min()));
  const Vector normal = w.emit(Code::select, is_subnormal, w.emit(Code::mul, x, w.real(0x1p24)), x);
  const Split split(w, normal);
  const Vector f = split.f;
  const Vector n = w.emit(Code::sub, split.n, w.emit(Code::bit_and, is_subnormal, w.real(24)));

  // log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...), for s = f / (2 + f)
  const Vector s = w.emit(Code::div, f, w.emit(Code::add, f, w.real(2)));
  const Vector square = w.emit(Code::mul, s, s);
  const Vector series = polynomial(w, square, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3});
  Vector sum = w.emit(Code::neg_mul_add, s, w.emit(Code::neg_mul_add, series, square, f), f);
  if (small) sum = w.emit(Code::add, sum, small);
  sum = w.emit(Code::mul_add, n, w.real(ln2_low), sum);
  sum = w.emit(Code::mul_add, n, w.real(ln2_high), sum);

  // A mask that is true is also a NaN.
  const Vector at_the_edge =
      w.emit(Code::select, w.emit(Code::equal, x, w.real(0)), w.real(-endless),
             w.emit(Code::bit_or, x, w.emit(Code::less, x, w.real(0))));
  const Vector is_inside = w.emit(Code::bit_and, w.emit(Code::less, w.real(0), x),
                                  w.emit(Code::less, x, w.real(endless)));
  return w.emit(Code::select, is_inside, sum, at_the_edge);
}

/// sin(size + `quarters` pi / 2), or NaN where `size` is too large for three pieces of pi.
Vector shifted_sine(VectorWriter& w, Vector size, int quarters) {
  // size = n pi / 2 + r
  const Vector rounder = w.real(whole_floats + quarters);
  const Vector quadrant = w.emit(Code::mul_add, size, w.real(2 * std::numbers::inv_pi), rounder);
  const Vector n = w.emit(Code::sub, quadrant, rounder);
  Vector r = size;
  for (const double piece : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50})
    r = w.emit(Code::neg_mul_add, n, w.real(piece), r);

  const Vector square = w.emit(Code::mul, r, r);
  const Vector tail = polynomial(w, square, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6});
  const Vector sine = w.emit(Code::mul_add, w.emit(Code::mul, tail, square), r, r);
  const Vector cosine = polynomial(w, square, {1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1});
  const Vector is_odd = w.emit(Code::shift_right, w.emit(Code::shift_left, quadrant, 31), 31);
  const Vector sign =
      w.emit(Code::bit_and, w.emit(Code::shift_left, quadrant, 30), w.word(sign_bit));
  const Vector result = w.emit(Code::bit_xor, w.emit(Code::select, is_odd, cosine, sine), sign);
  return w.emit(Code::bit_or, result, w.emit(Code::less, w.real(0x1p19), size));
}

/// erfc of a size, as series.h says.
Vector upper_tail(VectorWriter& w, Vector size) {
  const Vector x = w.emit(Code::smaller, w.real(single_erfc_limit), size);
  const Vector r = w.emit(Code::div, w.real(1), w.emit(Code::add, x, w.real(2)));
  const Vector factor =
      w.emit(Code::mul, polynomial(w, w.emit(Code::mul, x, r), single_erfc_series), r);
  // The exponential would magnify the rounding of the square, so what that lost is added back.
  const Vector power = w.emit(Code::neg_mul_add, x, x, w.real(0));
  const Vector lost =
      w.emit(Code::neg_mul_add, x, x, w.emit(Code::bit_xor, power, w.word(sign_bit)));
  const Reduced reduced(w, power, 127, lost);
  // At the limit n is -127, whose bits are those of 0.
  return w.emit(Code::mul, w.emit(Code::mul_add, reduced.rest, factor, factor),
                w.emit(Code::shift_left, reduced.exponent, 23));
}

/// (2^n (1 + f))^y in f64. In f32, the power would lose as many bits as its logarithm has before
/// the point.
Vector power_in_doubles(VectorWriter& w, Vector n, Vector f, Vector y) {
  const Vector s = w.emit(Code::div, f, w.emit(Code::add, f, w.real(2)));
  const Vector exponent =
      w.emit(Code::mul,
             w.emit(Code::mul_add, polynomial(w, w.emit(Code::mul, s, s), log2_series), s, n), y);
  const Vector within =
      w.emit(Code::smaller, w.real(200), w.emit(Code::larger, w.real(-200), exponent));

  const Vector rounder = w.real(whole_doubles + 1023);
  const Vector whole = w.emit(Code::add, within, rounder);
  const Vector rest = w.emit(Code::sub, within, w.emit(Code::sub, whole, rounder));
  return w.emit(Code::mul, polynomial(w, rest, exp2_series), w.emit(Code::shift_left, whole, 52));
}

/// size^y, or NaN for a size that is subnormal or not finite, and where 0 meets infinity.
Vector unsigned_power(VectorWriter& w, Vector size, Vector y) {
  // The bits tell 0 from a subnormal number, even where the processor takes that for 0.
  const Vector is_zero = w.emit(Code::equal, w.emit(Code::words_to_real, size), w.real(0));
  const Vector is_normal = w.emit(
      Code::bit_and, w.emit(Code::less_equal, w.real(std::numeric_limits<float>::min()), size),
      w.emit(Code::less, size, w.real(endless)));
  const Split split(w, size);
  const Vector n = w.emit(Code::select, is_normal, split.n,
                          w.emit(Code::select, is_zero, w.real(-endless), w.word(~0U)));
  std::array<Vector, 2> halves;
  for (const int half : {0, 1}) {
    const std::array wide = {w.emit(Code::widen, n, half), w.emit(Code::widen, split.f, half),
                             w.emit(Code::widen, y, half)};
    w.is_in_doubles = true;
    halves[half] = power_in_doubles(w, wide[0], wide[1], wide[2]);
    w.is_in_doubles = false;
  }
  return w.emit(Code::narrow, halves[0], halves[1]);
}

float standard_pow(float x, float y) {
  const DenormalScope denormals(Denormals::keep);
  return pow_in_this_mode(x, y);
}

}  // namespace

Vector emit_exp(VectorWriter& w, Vector x) { return Exponential(w, x).value; }

Vector emit_expm1(VectorWriter& w, Vector x) {
  const Exponential e(w, x);
  const Vector near = less_one(w, w.emit(Code::mul, e.first, e.second), e.rest);
  return signed_like(w, w.emit(Code::select, w.emit(Code::less, x, w.real(80)), near, e.value), x);
}

Vector emit_log(VectorWriter& w, Vector x) { return logarithm(w, x, {}); }

Vector emit_log1p(VectorWriter& w, Vector x) {
  const Vector u = w.emit(Code::add, x, w.real(1));
  const Vector lost = w.emit(Code::sub, x, w.emit(Code::sub, u, w.real(1)));
  return signed_like(w, logarithm(w, u, w.emit(Code::div, lost, u)), x);
}

// tanh(x) = e / (e + 2), for e = exp(2 x) - 1. From 10 on it rounds to 1.
Vector emit_tanh(VectorWriter& w, Vector x) {
  const Vector size = w.emit(Code::smaller, w.real(10), size_of_real(w, x));
  const Reduced reduced(w, w.emit(Code::add, size, size), 127);
  const Vector e = less_one(w, w.emit(Code::shift_left, reduced.exponent, 23), reduced.rest);
  return signed_like(w, w.emit(Code::div, e, w.emit(Code::add, e, w.real(2))), x);
}

Vector emit_sin(VectorWriter& w, Vector x) {
  const Vector usual = w.emit(Code::bit_xor, shifted_sine(w, size_of_real(w, x), 0),
                              w.emit(Code::bit_and, x, w.word(sign_bit)));
  return w.mend(usual, [](float a, float) { return std::sin(a); }, x, x);
}

Vector emit_cos(VectorWriter& w, Vector x) {
  return w.mend(
      shifted_sine(w, size_of_real(w, x), 1), [](float a, float) { return std::cos(a); }, x, x);
}

Vector emit_erfc(VectorWriter& w, Vector x) {
  const Vector tail = upper_tail(w, size_of_real(w, x));
  return w.emit(Code::select, w.emit(Code::less, x, w.real(0)), w.emit(Code::sub, w.real(2), tail),
                tail);
}

Vector emit_erf(VectorWriter& w, Vector x) {
  const Vector size = size_of_real(w, x);
  const Vector far = w.emit(Code::sub, w.real(1), upper_tail(w, size));
  const Vector near =
      w.emit(Code::mul, polynomial(w, w.emit(Code::mul, x, x), erf_series<float>), size);
  return signed_like(w, w.emit(Code::select, w.emit(Code::less, size, w.real(0.5)), near, far), x);
}

Vector emit_pow(VectorWriter& w, Vector x, Vector y) {
  const auto has_fraction = [&](Vector a) {
    return w.emit(Code::not_equal, w.emit(Code::floor, a), a);
  };
  const Vector power = unsigned_power(w, size_of_real(w, x), y);
  const Vector half = w.emit(Code::mul, y, w.real(0.5));
  const Vector is_odd = w.emit(Code::bit_xor, has_fraction(half), has_fraction(y));
  const Vector usual = signed_like(w, power, w.emit(Code::bit_and, x, is_odd));
  const Vector mended = w.mend(usual, standard_pow, x, y);

  const Vector is_negative = w.emit(Code::bit_and, w.emit(Code::less, x, w.real(0)),
                                    w.emit(Code::less, w.real(-endless), x));
  const Vector result =
      w.emit(Code::bit_or, mended, w.emit(Code::bit_and, is_negative, has_fraction(y)));
  return w.emit(Code::select, w.emit(Code::equal, y, w.real(2)), w.emit(Code::mul, x, x), result);
}

Vector emit_rounding(VectorWriter& w, Vector x, DType dtype) {
  if (dtype == DType::f16) return w.emit(Code::round_to_f16, x);
  if (dtype != DType::bf16) return x;
  // Adds just under half of the last place that stays, and one more if that place is odd.
  const Vector minus_odd = w.emit(Code::shift_right, w.emit(Code::shift_left, x, 15), 31);
  const Vector sum =
      w.emit(Code::sub_words, w.emit(Code::sub_words, x, minus_odd), w.word(-0x7FFFU));
  return w.emit(Code::select, w.emit(Code::unordered, x, x), w.word(0x7FC0'0000),
                w.emit(Code::bit_and, sum, w.word(0xFFFF'0000)));
}

}  // namespace spool::detail::cpu
