#pragma once

#include "spool/core/layer/layer.h"

namespace spool {

/// The dtype of an element-wise layer's result.
enum class ResultType : std::uint8_t {
  promoted,  ///< the inputs' common dtype, by PyTorch's rules
  floating,  ///< the same, but f32 for integers
  boolean,   ///< true or false, with no gradient
};

namespace detail {

void infer_elementwise(Inference& c, ResultType type);
void solve_elementwise(Solving& c, ResultType type);
void keep_elementwise(Keep& keep, const Formula& gradient, int input_count);
void forward_elementwise(Forward& c, const Formula& value, std::span<const Scalar> numbers,
                         const RunOptions& rows);
void backward_elementwise(Backward& c, const Formula& value, const Formula& gradient,
                          std::span<const Scalar> numbers, const RunOptions& rows);
inline constexpr RunOptions no_rows{};

}  // namespace detail

/// The base of a layer that maps broadcast inputs to one output, element by element:
///
///     struct Square : Elementwise<Square> {
///       static constexpr LayerInfo info = {.name = "square"};
///       static Value value(Value x) { return x * x; }
///     };
///
/// `value` takes the inputs; then, if `info` asks for random numbers, one that is uniform in [0, 1)
/// in training and 1/2 otherwise; then the array of `Scalar` from a method `numbers()`.
///
/// Spool derives the gradient, unless there is a `gradient` that takes dy, y and the arguments of
/// `value`, and returns a `Value` for each input. Only what it reads is kept.
template <class Derived, ResultType Type = ResultType::floating>
struct Elementwise {
  /// States an output of the shape that the inputs broadcast to.
  void infer(Inference& c) const { detail::infer_elementwise(c, Type); }
  /// The same for sizes that may be unknown.
  void solve(Solving& c) const { detail::solve_elementwise(c, Type); }

  /// Runs `value`.
  void forward(Forward& c) const {
    detail::forward_elementwise(c, value_formula(), derived().numbers(), derived().rows());
  }

  /// Keeps what the gradient's formula reads.
  void keep(Keep& keep) const
    requires(Type != ResultType::boolean)
  {
    detail::keep_elementwise(keep, gradient_formula(), Derived::info.inputs.size());
  }

  /// Runs the gradient's formula.
  void backward(Backward& c) const
    requires(Type != ResultType::boolean)
  {
    detail::backward_elementwise(c, value_formula(), gradient_formula(), derived().numbers(),
                                 derived().rows());
  }

  /// The last arguments of `value`: none, unless the layer has its own method.
  std::span<const Scalar> numbers() const { return {}; }
  /// The axes of a row, for a `value` that reduces.
  const RunOptions& rows() const { return detail::no_rows; }

 private:
  const Derived& derived() const { return static_cast<const Derived&>(*this); }
  static const Formula& value_formula() {
    static const Formula formula = &Derived::value;
    return formula;
  }
  static const Formula& gradient_formula() {
    if constexpr (requires { &Derived::gradient; }) {
      static const Formula formula = &Derived::gradient;
      return formula;
    } else {
      static const Formula formula =
          Formula::gradient_of(value_formula(), Derived::info.inputs.size());
      return formula;
    }
  }
};

namespace detail {

template <class Derived, ResultType Type>
Elementwise<Derived, Type> elementwise_base(const Elementwise<Derived, Type>& layer);

template <class L>
using ElementwiseBase = decltype(elementwise_base(std::declval<L>()));

// A method that a layer has not replaced still has the type of its base's.
template <class L>
  requires std::is_same_v<decltype(&L::infer), decltype(&ElementwiseBase<L>::infer)> &&
               std::is_same_v<decltype(&L::forward), decltype(&ElementwiseBase<L>::forward)> &&
               std::is_same_v<decltype(&L::keep), decltype(&ElementwiseBase<L>::keep)> &&
               std::is_same_v<decltype(&L::backward), decltype(&ElementwiseBase<L>::backward)>
inline constexpr bool has_only_formulas<L> = true;

}  // namespace detail

/// The same for a layer whose `value` also reduces rows, as `x - mean(x)` does. They lie along the
/// last axis, unless it has a `rows()` of its own.
template <class Derived>
struct Rowwise : Elementwise<Derived> {
  /// The last axis.
  RunOptions rows() const { return {.along = -1}; }
};

}  // namespace spool
