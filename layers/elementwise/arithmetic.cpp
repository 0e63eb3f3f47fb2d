#include "spool/layers/elementwise/term_pair.h"
#include "spool/layers/elementwise/unary.h"

namespace spool {
namespace {

using detail::binary;
using detail::compute;
using detail::unless_zero;

struct Add : Elementwise<Add, ResultType::promoted> {
  static constexpr LayerInfo info = binary("add", "lhs + rhs");
  static Value value(Value a, Value b) { return a + b; }
  static Values gradient(Value dy, Value /*y*/, Value /*a*/, Value /*b*/) { return {dy, dy}; }
};

struct Sub : Elementwise<Sub, ResultType::promoted> {
  static constexpr LayerInfo info = binary("sub", "lhs - rhs");
  void infer(Inference& c) const {
    if (c.input(0).dtype() == DType::boolean && c.input(1).dtype() == DType::boolean)
      fail("bool has no difference; cast it, or use !=");
    Elementwise::infer(c);
  }
  static Value value(Value a, Value b) { return a - b; }
  static Values gradient(Value dy, Value /*y*/, Value /*a*/, Value /*b*/) { return {dy, -dy}; }
};

struct Mul : Elementwise<Mul, ResultType::promoted> {
  static constexpr LayerInfo info = binary("mul", "lhs times rhs");
  static Value value(Value a, Value b) { return a * b; }
  static Values gradient(Value dy, Value /*y*/, Value a, Value b) { return {dy * b, dy * a}; }
};

struct Div : Elementwise<Div> {
  static constexpr LayerInfo info = binary("div", "lhs / rhs, a real also for integers.");
  static Value value(Value a, Value b) { return a / b; }
  static Values gradient(Value dy, Value /*y*/, Value a, Value b) {
    return {unless_zero(dy, dy / b), unless_zero(dy, -(dy / b) * (a / b))};
  }
};

struct Pow : Elementwise<Pow, ResultType::promoted> {
  static constexpr LayerInfo info =
      binary("pow",
             "lhs to the power rhs. At lhs = 0 the gradient by rhs is 0. A power of integers is an "
             "integer, and needs rhs of at least 0.");

  void forward(Forward& c) const {
    // By squaring. From the 64th power on, only the bases 0, 1 and -1 fit, and for those parity
    // does.
    static const Formula on_integers = [](Value base, Value power) {
      require(power >= 0, "an integer cannot be raised to the power {}", power);
      Value left = select(power < 64, power, 62 + power % 2);
      Value result = 1;
      for (int bit = 0; bit < 6; ++bit) {
        result = select(left % 2, result * base, result);
        base = base * base;
        left = quotient(left, 2);
      }
      return result;
    };
    if (is_floating(c.input(0).dtype()) || is_floating(c.input(1).dtype()))
      return Elementwise::forward(c);
    c.run(on_integers, {c.input(0), c.input(1)}, {c.output()});
  }

  static Value value(Value x, Value p) { return pow(x, p); }
  static Values gradient(Value dy, Value y, Value x, Value p) {
    return {detail::times_or_zero(dy * p, pow(x, p - 1)),
            unless_zero(dy, select(x == 0, 0, dy * y * log(x)))};
  }
};

/// The gradients of the larger of `a` and `b`.
Values to_larger(Value dy, Value a, Value b) {
  const Value share = select(a == b, 0.5 * dy, dy);
  return {select(a < b, 0, share), select(b < a, 0, share)};
}

struct Maximum : Elementwise<Maximum, ResultType::promoted> {
  static constexpr LayerInfo info =
      binary("maximum", "The larger of the two, or NaN if either is. A tie shares the gradient.");
  static Value value(Value a, Value b) { return maximum(a, b); }
  static Values gradient(Value dy, Value /*y*/, Value a, Value b) { return to_larger(dy, a, b); }
};

struct Minimum : Elementwise<Minimum, ResultType::promoted> {
  static constexpr LayerInfo info =
      binary("minimum", "The smaller of the two, or NaN if either is. A tie shares the gradient.");
  static Value value(Value a, Value b) { return minimum(a, b); }
  static Values gradient(Value dy, Value /*y*/, Value a, Value b) { return to_larger(dy, b, a); }
};

const Registration<Add, Sub, Mul, Div, Pow, Maximum, Minimum> arithmetic;

}  // namespace

Tensor add(const Term& a, const Term& b) { return compute<Add>(a, b); }
Tensor sub(const Term& a, const Term& b) { return compute<Sub>(a, b); }
Tensor mul(const Term& a, const Term& b) { return compute<Mul>(a, b); }
Tensor div(const Term& a, const Term& b) { return compute<Div>(a, b); }
Tensor pow(const Term& a, const Term& b) { return compute<Pow>(a, b); }
Tensor maximum(const Term& a, const Term& b) { return compute<Maximum>(a, b); }
Tensor minimum(const Term& a, const Term& b) { return compute<Minimum>(a, b); }

}  // namespace spool
