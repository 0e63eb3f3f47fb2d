// Rounding to whole numbers, and what a division that rounds leaves over.

#include <limits>

#include "spool/layers/composing.h"
#include "spool/layers/elementwise/term_pair.h"
#include "spool/layers/elementwise/unary.h"

namespace spool {
namespace {

struct Round : Elementwise<Round, ResultType::promoted> {
  static constexpr LayerInfo info = {
      .name = "round",
      .description = "A whole number near x, in the same dtype.",
      .inputs = {Port("data").constant().in_place()},
  };
  enum class Toward : std::uint8_t { nearest, down, up, zero };
  Toward toward = Toward::nearest;
  void declare(Fields& f) {
    f("toward", toward, "Which one. Between two that are nearest, it is the even one.",
      {"nearest", "down", "up", "zero"});
  }
  std::array<Scalar, 1> numbers() const { return {static_cast<int>(toward)}; }

  static Value value(Value x, Value way) {
    const auto is = [&](Toward choice) { return way == static_cast<int>(choice); };
    const Value below = floor(x);
    const Value is_odd = below != 2 * floor(0.5 * below);
    const Value above_is_nearer = x > below + 0.5 || (x == below + 0.5 && is_odd);
    const Value goes_up =
        select(is(Toward::nearest), above_is_nearer, is(Toward::up) || (is(Toward::zero) && x < 0));
    return select(goes_up, -floor(-x), below);
  }
  void forward(Forward& c) const {
    is_floating(c.input().dtype()) ? Elementwise::forward(c) : c.copy(c.input(), c.output());
  }
};

struct Remainder : Elementwise<Remainder, ResultType::promoted> {
  static constexpr LayerInfo info = detail::binary(
      "remainder",
      "lhs - rhs floor(lhs / rhs), without the rounding of that product. An integer rhs of 0 is an "
      "error, and so is a quotient of reals that passes about 1e38 in f32 or 1e90 in f64.");

  /// The leading half of the digits of `x`. A product of two such halves is exact.
  static Value upper_half(Value x) {
    const Value shift = select(Value(1) + 0x1p-30 == 1, 0x1p12, 0x1p27);  // in f32, or in f64
    const Value scale = select(abs(x) > 0x1p60, 0x1p-60, 1);              // against overflow
    const Value shifted = x * scale * shift;
    return (x * scale + shifted - shifted) / scale;
  }

  /// Long division, in which each step takes off half a significand's worth of the quotient.
  static Value value(Value a, Value b) {
    const Value high = upper_half(b);
    Value rest = a;
    for (int step = 0; step < 12; ++step) {
      const Value digits = upper_half(floor(rest / b + 0.5));
      rest = select(digits == 0, rest, rest - digits * high - digits * (b - high));
    }
    const Value has_none =
        b == 0 || is_nan(b) || !(abs(a) < std::numeric_limits<double>::infinity());
    require(has_none || abs(rest) <= abs(b), "the quotient {} is too large", a / b);
    return select(rest != 0 && (rest < 0) != (b < 0), rest + b, rest);
  }
  static Values gradient(Value dy, Value y, Value a, Value b) {
    // a / b may have been rounded up to a whole number, but a - y is a multiple of b.
    const Value times = select(y == b, -1, floor((a - y) / b + 0.5));
    return {dy, detail::times_or_zero(dy, -times)};
  }

  void forward(Forward& c) const {
    static const Formula on_integers = [](Value a, Value b) {
      require(b != 0, "an integer cannot be divided by 0");
      return a % b;
    };
    if (is_floating(c.output().dtype())) return Elementwise::forward(c);
    c.run(on_integers, {c.input(0), c.input(1)}, {c.output()});
  }
};

const Registration<Round, Remainder> rounding_layers;

}  // namespace

Tensor round(Tensor x) { return call(Round{{}, Round::Toward::nearest}, {std::move(x)}); }
Tensor floor(Tensor x) { return call(Round{{}, Round::Toward::down}, {std::move(x)}); }
Tensor ceil(Tensor x) { return call(Round{{}, Round::Toward::up}, {std::move(x)}); }
Tensor trunc(Tensor x) { return call(Round{{}, Round::Toward::zero}, {std::move(x)}); }

Tensor sign(const Tensor& x) { return cast(where(x < 0, -1, x > 0), x.dtype()); }

Tensor remainder(const Term& a, const Term& b) { return detail::compute<Remainder>(a, b); }

Tensor fmod(const Tensor& a, const Term& b) {
  // With a divisor of the sign of `a`, rounding down is rounding toward zero.
  return detail::named("fmod", [&] {
    const detail::TermPair terms(a, b, detail::TermPair::Beside::same_dtype);
    const Tensor& divisor = terms.second().tensor();
    return where((a < 0) == (divisor < 0), remainder(a, divisor), remainder(a, -divisor));
  });
}

}  // namespace spool
