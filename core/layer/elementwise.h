#pragma once

#include "spool/core/layer/layer.h"

namespace spool {

/// The dtype of an element-wise layer's result.
enum class ResultType : std::uint8_t {
  promoted,  ///< the inputs' common dtype, by PyTorch's rules
  floating,  ///< the same, but f32 for integers
  boolean,
};

namespace detail {

void infer_elementwise(Inference& c, ResultType type);
void solve_elementwise(Solving& c, ResultType type);
void keep_elementwise(Keep& keep, const Formula& gradient, int input_count);
void forward_elementwise(Forward& c, const Formula& value, std::span<const Scalar> numbers);
void backward_elementwise(Backward& c, const Formula& value, const Formula& gradient,
                          std::span<const Scalar> numbers);

}  // namespace detail

/// The base of a layer that maps broadcast inputs to one output, element by element:
///
///     struct Square : Elementwise<Square> {
///       static constexpr LayerInfo info = {.name = "square"};
///       static Value value(Value x) { return x * x; }
///       static Value gradient(Value dy, Value y, Value x) { return 2 * x * dy; }
///     };
///
/// With several inputs, `gradient` takes them all and returns `Values`, one for each. Only what it
/// reads is kept. Parameters come after the inputs in both, from a method `numbers()` that returns
/// an array of `Scalar`.
template <class Derived, ResultType Type = ResultType::floating>
struct Elementwise {
  void infer(Inference& c) const { detail::infer_elementwise(c, Type); }
  void solve(Solving& c) const { detail::solve_elementwise(c, Type); }

  void forward(Forward& c) const {
    detail::forward_elementwise(c, value_formula(), derived().numbers());
  }

  void keep(Keep& keep) const
    requires(Type != ResultType::boolean)
  {
    detail::keep_elementwise(keep, gradient_formula(), Derived::info.inputs.size());
  }

  void backward(Backward& c) const
    requires(Type != ResultType::boolean)
  {
    detail::backward_elementwise(c, value_formula(), gradient_formula(), derived().numbers());
  }

  std::span<const Scalar> numbers() const { return {}; }

 private:
  const Derived& derived() const { return static_cast<const Derived&>(*this); }
  static const Formula& value_formula() {
    static const Formula formula = &Derived::value;
    return formula;
  }
  static const Formula& gradient_formula() {
    static const Formula formula = &Derived::gradient;
    return formula;
  }
};

}  // namespace spool
