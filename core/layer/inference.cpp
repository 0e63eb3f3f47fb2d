#include "spool/core/layer/inference.h"

namespace spool {

DType Inference::floating_dtype() const {
  int first = -1;
  for (int n = 0; n < input_count(); ++n) {
    if (info_.inputs[n].is_constant || !input(n).defined()) continue;
    if (!is_floating(input(n).dtype())) {
      fail("{} must have a floating dtype, not {}", info_.inputs.name_of(n), input(n).dtype());
    }
    if (first < 0) first = n;
    if (input(n).dtype() != input(first).dtype()) {
      fail("{} is {} and {} is {}, but they must have one dtype", info_.inputs.name_of(first),
           input(first).dtype(), info_.inputs.name_of(n), input(n).dtype());
    }
  }
  if (first < 0) fail("there is no input to take a dtype from");
  return input(first).dtype();
}

void Inference::expect_dtype(int n, DType dtype) const {
  if (input(n).dtype() == dtype) return;
  fail("{} must have the dtype {}, not {}", info_.inputs.name_of(n), dtype, input(n).dtype());
}

void Inference::expect_integer(int n) const {
  if (is_integer(input(n).dtype())) return;
  fail("{} must have an integer dtype, not {}", info_.inputs.name_of(n), input(n).dtype());
}

void Inference::expect_rank(int n, int least, int most, std::string_view layout) const {
  if (input(n).rank() >= least && input(n).rank() <= most) return;
  fail("{} must be {}, not {}", info_.inputs.name_of(n), layout, input(n).shape());
}

void Inference::expect_shape(int n, const Shape& shape) const {
  if (input(n).shape() == shape) return;
  fail("{} must be {}, not {}", info_.inputs.name_of(n), shape, input(n).shape());
}

Tensor& Inference::next_output() {
  if (stated_ == outputs_.size()) fail("infer states more than {} output(s)", outputs_.size());
  return outputs_[stated_++];
}

void Inference::output(const Shape& shape, DType dtype) {
  checked_count(shape);
  detail::describe(next_output(), shape, contiguous_strides(shape), dtype);
}

void Inference::output(const Shape& shape, DType dtype, const Strides& order) {
  checked_count(shape);
  detail::describe(next_output(), shape, dense_strides(shape, order), dtype);
}

void Inference::output_like(const Tensor& model, DType dtype) {
  if (!model.is_contiguous()) return output(model.shape(), dtype, model.strides());
  detail::describe(next_output(), model.shape(), model.strides(), dtype);
}

}  // namespace spool
