// The error function, and the logarithm of the gamma function with its derivative.

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/elementwise/unary.h"

namespace spool {
namespace {

struct Erf : Elementwise<Erf> {
  static constexpr LayerInfo info = detail::unary("erf", "The error function.");
  static Value value(Value x) { return erf(x); }
};

struct Erfc : Elementwise<Erfc> {
  static constexpr LayerInfo info = detail::unary("erfc", "1 - erf(x), accurate for large x.");
  static Value value(Value x) { return erfc(x); }
};

/// B(2), B(4), ...: the coefficients of Stirling's series come from these Bernoulli numbers.
constexpr std::array bernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                  5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
/// From here on, that many terms of the series are exact in f64.
constexpr int stirling_start = 10;

/// pi times the way from the nearest whole number to x, whose sine is accurate near the poles.
Value angle_from_pole(Value x) { return std::numbers::pi * (x - floor(x + 0.5)); }

struct Digamma : Elementwise<Digamma> {
  static constexpr LayerInfo info =
      detail::unary("digamma", "The derivative of lgamma. It is NaN at the negative integers.");

  /// digamma(x) = digamma(x + 1) - 1 / x moves x to where the series holds.
  static Value of_positive(Value x) {
    const Value z = x + stirling_start;
    const Value step = (1 / z) * (1 / z);
    Value series = 0;
    for (int n = bernoulli.size(); n > 0; --n)
      series = (series + bernoulli.at(n - 1) / (2 * n)) * step;
    Value result = log(z) - 0.5 / z - series;
    for (int k = stirling_start - 1; k > 0; --k) result = result - 1 / (x + k);
    return result - 1 / x;
  }
  static Value value(Value x) {
    const Value mirrored = of_positive(select(x < 0, 1 - to_real(x), x));
    const Value angle = angle_from_pole(x);
    const Value reflected = select(angle == 0, std::numeric_limits<double>::quiet_NaN(),
                                   mirrored - std::numbers::pi * cos(angle) / sin(angle));
    return select(x < 0, reflected, mirrored);
  }
};

struct Lgamma : Elementwise<Lgamma> {
  static constexpr LayerInfo info =
      detail::unary("lgamma", "The logarithm of the absolute value of the gamma function.");

  /// 2^-k + 3^-k + ..., with the far terms from Euler and Maclaurin's formula.
  static double zeta_less_one(int k) {
    constexpr int far = 1000;
    double total = std::pow(far, -k) * (far / (k - 1.0) + 0.5 + k / (12.0 * far));
    for (int n = far - 1; n > 1; --n) total += std::pow(n, -k);
    return total;
  }
  /// Taylor's series about 2, and gamma(x + 1) = x gamma(x). It is exactly 0 at 1 and at 2.
  static Value of_small(Value x) {
    const Value t = x - floor(x + 0.5);
    Value series = 0;
    for (int k = 26; k > 1; --k) series = zeta_less_one(k) / k - t * series;
    Value factors = select(x < 0.5, x * (1 + x), select(x < 1.5, x, 1));
    for (int k = 1; k < stirling_start - 1; ++k) factors = factors * select(x - k >= 1.5, x - k, 1);
    return t * (1 - std::numbers::egamma + t * series) + select(x < 1.5, -1, 1) * log(factors);
  }
  static Value of_large(Value x) {
    Value series = 0;
    for (int n = bernoulli.size(); n > 0; --n)
      series = series / (x * x) + bernoulli.at(n - 1) / (2 * n * (2 * n - 1));
    return (x - 0.5) * (log(x) - 1) + (std::log(2 * std::numbers::pi) - 1) / 2 + series / x;
  }
  static Value value(Value x) {
    const Value positive = select(x < 0, 1 - to_real(x), x);
    const Value mirrored =
        select(positive < stirling_start, of_small(positive), of_large(positive));
    const Value reflected = log(std::numbers::pi / abs(sin(angle_from_pole(x)))) - mirrored;
    constexpr double endless = std::numeric_limits<double>::infinity();
    return select(x < 0, select(x == floor(x), endless, reflected), mirrored);
  }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    return detail::times_or_zero(dy, Digamma::value(x));
  }
};

const Registration<Erf, Erfc, Digamma, Lgamma> special_functions;

}  // namespace

Tensor erf(Tensor x) { return call(Erf{}, {std::move(x)}); }
Tensor erfc(Tensor x) { return call(Erfc{}, {std::move(x)}); }
Tensor digamma(Tensor x) { return call(Digamma{}, {std::move(x)}); }
Tensor lgamma(Tensor x) { return call(Lgamma{}, {std::move(x)}); }

}  // namespace spool
