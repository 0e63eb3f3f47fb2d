// The circular and hyperbolic functions beyond sin, cos and tanh, and their inverses.

#include <limits>
#include <numbers>

#include "spool/layers/composing.h"
#include "spool/layers/elementwise/term_pair.h"
#include "spool/layers/elementwise/unary.h"

namespace spool {
namespace {

using detail::in_reals;

/// `value`, negated where `model` is negative or -0. Unlike `abs`, it has a slope at 0.
Value signed_like(Value value, Value model) {
  return select(model < 0 || 1 / model < 0, -value, value);
}

struct Atan2 : Elementwise<Atan2> {
  static constexpr LayerInfo info = detail::binary(
      "atan2", "The angle of the point (rhs, lhs), from -pi to pi, with gradient 0 at the origin.");

  /// For t from 0 to 1. Halving the angle twice leaves t below 0.2, where the series is short.
  static Value arctangent(Value t) {
    for (int halvings = 0; halvings < 2; ++halvings) t = t / (1 + sqrt(1 + t * t));
    Value series = 0;
    for (int power = 23; power > 0; power -= 2) series = 1.0 / power - t * t * series;
    return 4 * t * series;
  }
  static Value value(Value y, Value x) {
    const Value up = signed_like(to_real(y), y);
    const Value across = signed_like(to_real(x), x);
    const Value ratio = select(up > across, across, up) / select(up > across, up, across);
    // The ratio is NaN at the origin, and between two infinities.
    const Value small = arctangent(select(up == across && is_nan(ratio), up != 0, ratio));
    const Value acute = select(up > across, std::numbers::pi / 2 - small, small);
    return signed_like(select(x < 0 || 1 / x < 0, std::numbers::pi - acute, acute), y);
  }
  static Values gradient(Value dy, Value /*angle*/, Value y, Value x) {
    const Value size = maximum(abs(x), abs(y));
    const Value is_flat = size == 0 || size == std::numeric_limits<double>::infinity();
    const Value share = dy / ((x / size) * (x / size) + (y / size) * (y / size)) / size;
    return {select(is_flat, 0, share * (x / size)), select(is_flat, 0, -share * (y / size))};
  }
};

struct Sinh : Elementwise<Sinh> {
  static constexpr LayerInfo info = detail::unary("sinh", "The hyperbolic sine.");
  /// exp(|x|) / 2, also where exp(|x|) alone overflows.
  static Value half_exponential(Value x) {
    const Value root = exp(0.5 * signed_like(x, x));
    return 0.5 * root * root;
  }
  static Value value(Value x) {
    const Value grown = expm1(signed_like(x, x));
    return signed_like(
        select(abs(x) > 40, half_exponential(x), 0.5 * (grown + grown / (grown + 1))), x);
  }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    return detail::times_or_zero(dy, half_exponential(x) + 0.25 / half_exponential(x));
  }
};

struct Asinh : Elementwise<Asinh> {
  static constexpr LayerInfo info = detail::unary("asinh", "The inverse of sinh.");
  static constexpr double large = 1e9;  // from here on, x^2 + 1 rounds to x^2
  static Value value(Value x) {
    const Value a = signed_like(to_real(x), x);
    return signed_like(
        select(a > large, log(a) + std::numbers::ln2, log1p(a + a * a / (1 + sqrt(1 + a * a)))), x);
  }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    return dy / select(abs(x) > large, abs(x), sqrt(1 + x * x));
  }
};

/// The cosine of the angle that has this sine, or the other way round.
Tensor other_leg(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

const Registration<Atan2, Sinh, Asinh> trigonometry;

}  // namespace

Tensor atan2(const Term& y, const Term& x) { return detail::compute<Atan2>(y, x); }
Tensor sinh(Tensor x) { return call(Sinh{}, {std::move(x)}); }
Tensor asinh(Tensor x) { return call(Asinh{}, {std::move(x)}); }
Tensor atan(const Tensor& x) { return atan2(x, 1); }

Tensor tan(const Tensor& x) {
  return in_reals("tan", x, [](const Tensor& v) { return sin(v) / cos(v); });
}
Tensor asin(const Tensor& x) {
  return in_reals("asin", x, [](const Tensor& v) { return atan2(v, other_leg(v)); });
}
Tensor acos(const Tensor& x) {
  return in_reals("acos", x, [](const Tensor& v) { return atan2(other_leg(v), v); });
}
Tensor cosh(const Tensor& x) {
  return in_reals("cosh", x, [](const Tensor& v) {
    const Tensor half = sinh(0.5 * v);
    return 2 * half * half + 1;
  });
}
Tensor acosh(const Tensor& x) {
  return in_reals("acosh", x, [](const Tensor& v) { return 2 * asinh(sqrt((v - 1) / 2)); });
}
Tensor atanh(const Tensor& x) {
  return in_reals("atanh", x, [](const Tensor& v) { return 0.5 * (log1p(v) - log1p(-v)); });
}

}  // namespace spool
