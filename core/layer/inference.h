#pragma once

#include <span>

#include "spool/core/layer/info.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// A tensor on its way into a layer. One that is moved in may be overwritten by the result, and is
/// then left undefined. Like a string_view, it only refers to the tensor.
class Argument {
 public:
  Argument(const Tensor& tensor) : tensor_(&tensor) {}
  Argument(Tensor&& tensor) : tensor_(&tensor), moved_(&tensor) {}

  /// The tensor that it refers to.
  const Tensor& tensor() const { return *tensor_; }
  /// Null unless it was moved in.
  Tensor* moved() const { return moved_; }

 private:
  const Tensor* tensor_;
  Tensor* moved_ = nullptr;
};

/// What a layer's `infer` works with. It refuses inputs with `fail`, and states each output in
/// order. It reads shapes and dtypes only, since the inputs may have no data.
class Inference {
 public:
  Inference(const LayerInfo& info, std::span<const Argument> inputs, std::span<Tensor> outputs)
      : info_(info), inputs_(inputs), outputs_(outputs) {}

  /// How many inputs the call has.
  int input_count() const { return static_cast<int>(inputs_.size()); }
  /// Input `n`; undefined if it is optional and absent.
  const Tensor& input(int n = 0) const { return detail::at_port(inputs_, n).tensor(); }

  /// Refuses the inputs, constant ones aside, unless they share one floating dtype, and returns it.
  DType floating_dtype() const;
  /// Refuses input `n` unless it has this dtype.
  void expect_dtype(int n, DType dtype) const;
  /// Refuses input `n` unless it has an integer dtype.
  void expect_integer(int n) const;
  /// Refuses input `n` unless it has from `least` to `most` axes. `layout`, such as "[N, C]", is
  /// for the message.
  void expect_rank(int n, int least, int most, std::string_view layout) const;
  /// Refuses input `n` unless it has this shape.
  void expect_shape(int n, const Shape& shape) const;

  /// In row-major order.
  void output(const Shape& shape, DType dtype);
  /// With its axes in memory in the order of `order`, which has the same rank.
  void output(const Shape& shape, DType dtype, const Strides& order);
  /// With the shape, dtype and memory order of `model`.
  void output_like(const Tensor& model) { output_like(model, model.dtype()); }
  void output_like(const Tensor& model, DType dtype);

  /// How many outputs have been stated.
  int output_count() const { return static_cast<int>(stated_); }

 private:
  Tensor& next_output();

  const LayerInfo& info_;
  std::span<const Argument> inputs_;
  std::span<Tensor> outputs_;
  std::size_t stated_ = 0;
};

}  // namespace spool
