// Exponentials and logarithms, each as a range reduction and a Taylor series.

#include <limits>
#include <numbers>

#include "spool/backends/cpu/replay/machine_code/vector_code.h"

namespace spool::detail::cpu {
namespace {

constexpr std::uint32_t sign_bit = 0x8000'0000;
constexpr double endless = std::numeric_limits<double>::infinity();
// The first part of log 2 is so short that its product with an exponent is exact.
constexpr double ln2_high = 0.693359375;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// The coefficients run from the highest power down.
Vector polynomial(VectorWriter& w, Vector x, std::initializer_list<double> coefficients) {
  Vector sum;
  for (const double coefficient : coefficients)
    sum = sum ? w.emit(Code::mul_add, sum, x, w.real(coefficient)) : w.real(coefficient);
  return sum;
}

/// exp(x) = 2^n (1 + rest)
struct Reduced {
  Reduced(VectorWriter& w, Vector x, int bias) {
    // Next to 1.5 * 2^23 a float has no fraction, and its lowest bits count whole numbers.
    const Vector rounder = w.real(0x1.8p23 + bias);
    exponent = w.emit(Code::mul_add, x, w.real(std::numbers::log2e), rounder);
    const Vector n = w.emit(Code::sub, exponent, rounder);
    const Vector coarse = w.emit(Code::neg_mul_add, n, w.real(ln2_high), x);
    const Vector r = w.emit(Code::neg_mul_add, n, w.real(ln2_low), coarse);
    const Vector tail =
        polynomial(w, r, {1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2});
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

/// log(x) + `small`, where x is positive and finite.
Vector logarithm(VectorWriter& w, Vector x, Vector small) {
  // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and of 2.
  const Vector is_subnormal = w.emit(Code::less, x, w.real(std::numeric_limits<float>::min()));
  const Vector normal = w.emit(Code::select, is_subnormal, w.emit(Code::mul, x, w.real(0x1p24)), x);
  const Vector whole = w.emit(Code::shift_right,
                              w.emit(Code::sub_words, normal, w.real(1 / std::numbers::sqrt2)), 23);
  const Vector f = w.emit(
      Code::sub, w.emit(Code::sub_words, normal, w.emit(Code::shift_left, whole, 23)), w.real(1));
  const Vector n = w.emit(Code::sub, w.emit(Code::words_to_real, whole),
                          w.emit(Code::bit_and, is_subnormal, w.real(24)));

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
  const Vector size =
      w.emit(Code::smaller, w.real(10), w.emit(Code::bit_and, x, w.word(~sign_bit)));
  const Reduced reduced(w, w.emit(Code::add, size, size), 127);
  const Vector e = less_one(w, w.emit(Code::shift_left, reduced.exponent, 23), reduced.rest);
  return signed_like(w, w.emit(Code::div, e, w.emit(Code::add, e, w.real(2))), x);
}

}  // namespace spool::detail::cpu
