#pragma once

#include <optional>
#include <span>
#include <vector>

#include "spool/core/tensor/dtype.h"
#include "spool/core/tensor/shape.h"

namespace spool {

namespace detail {

/// What a `ShapeSolver` knows about one tensor.
struct Sizes {
  std::optional<Shape> shape;  // none while even the rank is unknown
  DType dtype = DType::f32;
};

}  // namespace detail

/// What a layer's `solve` works with. It states how the sizes of its inputs and outputs, any of
/// which may be `unknown`, depend on each other. It is called again whenever more is known, and
/// `infer` has the last word once the inputs are.
class Solving {
 public:
  Solving(std::span<detail::Sizes* const> inputs, std::span<detail::Sizes* const> outputs)
      : inputs_(inputs), outputs_(outputs) {}

  /// How many inputs the call has.
  int input_count() const { return static_cast<int>(inputs_.size()); }
  /// False for an optional input that is absent.
  bool has_input(int n) const { return inputs_[n] != nullptr; }

  /// Its rank is known. The second form refuses a rank outside the bounds.
  Shape& input(int n = 0);
  Shape& input(int n, int least_rank, int most_rank = max_rank);
  /// States the rank of output `n`, and returns its shape.
  Shape& output(int n, int rank);

  /// The dtype of input `n`.
  DType input_dtype(int n = 0) const { return inputs_[n]->dtype; }
  /// Without this, outputs are taken to have the first floating dtype among the inputs.
  void set_output_dtype(int n, DType dtype) { outputs_[n]->dtype = dtype; }

  // Each of these fills in what it can, and throws at a contradiction.

  /// Two sizes, or two shapes, are equal.
  static void same(std::int64_t& a, std::int64_t& b);
  static void same(Shape& a, Shape& b);
  /// The first output has the shape of input `n`.
  void same_as_input(int n = 0) { same(input(n), output(0, input(n).rank())); }
  /// `a` and `b` are one shape, but for their sizes on `axis`.
  static void same_but_axis(Shape& a, Shape& b, int axis);
  /// `part` is `whole` without `axis`.
  static void same_without_axis(Shape& whole, Shape& part, int axis);
  /// A size has this value.
  static void is(std::int64_t& size, std::int64_t value) { same(size, value); }
  /// whole = factor * part
  static void multiple(std::int64_t& whole, std::int64_t factor, std::int64_t& part);
  /// `result` is what `parts` broadcast to, with the last `skipped` axes of all left out.
  static void broadcast(Shape& result, const std::vector<Shape*>& parts, int skipped = 0);

 private:
  std::span<detail::Sizes* const> inputs_;
  std::span<detail::Sizes* const> outputs_;
};

}  // namespace spool
