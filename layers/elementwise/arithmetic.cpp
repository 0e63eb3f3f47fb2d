#include "spool/layers/elementwise/term_pair.h"

namespace spool {
namespace {

constexpr LayerInfo binary(std::string_view name, std::string_view description) {
  return {.name = name,
          .description = description,
          .inputs = {Port("lhs").in_place(), Port("rhs").in_place()}};
}

struct Add : Elementwise<Add, ResultType::promoted> {
  static constexpr LayerInfo info = binary("add", "lhs + rhs");
  static Value value(Value a, Value b) { return a + b; }
  static Values gradient(Value dy, Value /*y*/, Value /*a*/, Value /*b*/) { return {dy, dy}; }
};

struct Sub : Elementwise<Sub, ResultType::promoted> {
  static constexpr LayerInfo info = binary("sub", "lhs - rhs");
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
    return {dy / b, -(dy / b) * (a / b)};
  }
};

struct Pow : Elementwise<Pow> {
  static constexpr LayerInfo info = binary(
      "pow",
      "lhs to the power rhs, a real also for integers. At lhs = 0 the gradient by rhs is 0.");
  static Value value(Value x, Value p) { return pow(x, p); }
  static Values gradient(Value dy, Value y, Value x, Value p) {
    return {select(p == 0, 0, dy * p * pow(x, p - 1)), select(x == 0, 0, dy * y * log(x))};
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

Tensor add(const Term& a, const Term& b) { return detail::call_on_terms<Add>(a, b); }
Tensor sub(const Term& a, const Term& b) { return detail::call_on_terms<Sub>(a, b); }
Tensor mul(const Term& a, const Term& b) { return detail::call_on_terms<Mul>(a, b); }
Tensor div(const Term& a, const Term& b) { return detail::call_on_terms<Div>(a, b); }
Tensor pow(const Term& a, const Term& b) { return detail::call_on_terms<Pow>(a, b); }
Tensor maximum(const Term& a, const Term& b) { return detail::call_on_terms<Maximum>(a, b); }
Tensor minimum(const Term& a, const Term& b) { return detail::call_on_terms<Minimum>(a, b); }

}  // namespace spool
