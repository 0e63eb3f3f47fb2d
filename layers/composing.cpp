#include "spool/layers/composing.h"

#include "spool/layers/indexing.h"

namespace spool::detail {

Tensor widened(const Tensor& x) {
  const DType dtype = compute_dtype(x.dtype());
  return !x.defined() || x.dtype() == dtype ? x : cast(x, dtype);
}

Tensor positions(std::int64_t count, const Tensor& model) {
  return arange(count, {DType::i64, options_of(model).device});
}

Tensor along_axis(const Tensor& values, int axis, int rank) {
  return reshape(values, Shape::filled(rank, 1).with(axis, values.count()));
}

Tensor at_least_1d(const Tensor& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

// Looking each index up in 0, 1, 2, ... checks it on the device, also in a replayed plan.
Tensor index_below(std::int64_t size, const Tensor& index) {
  return reshape(index_select(positions(size, index), 0, flatten(index)), index.shape());
}

Tensor rows_last(const Tensor& x, AxisMask mask) {
  Shape order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!has_axis(mask, axis)) order.push_back(axis);
  }
  const int kept = order.rank();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (has_axis(mask, axis)) order.push_back(axis);
  }
  return kept == x.rank() ? unsqueeze(x, -1) : flatten(permute(x, order), kept);
}

Tensor shaped_as_reduced(const Tensor& results, const Shape& shape, const ReduceOptions& options) {
  const AxisMask mask = options.axis.resolve(shape);
  Shape wanted = collapse(shape, mask);
  for (int axis = shape.rank() - 1; axis >= 0 && !options.keepdims; --axis) {
    if (has_axis(mask, axis)) wanted = wanted.without(axis);
  }
  return reshape(results, wanted);
}

void expect_floating(const Tensor& x) {
  if (!x.defined()) fail("data is an undefined tensor");
  if (!is_floating(x.dtype())) fail("data must have a floating dtype, not {}", x.dtype());
}

void expect_dtype(std::string_view name, const Tensor& x, DType dtype) {
  if (!x.defined()) fail("{} is an undefined tensor", name);
  if (x.dtype() != dtype) fail("{} must have the dtype {}, not {}", name, dtype, x.dtype());
}

}  // namespace spool::detail
