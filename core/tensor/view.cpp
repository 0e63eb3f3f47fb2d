#include "spool/core/tensor/view.h"

namespace spool::view {

Tensor of(const Tensor& x) { return x.defined() ? strided(x, x.shape(), x.strides()) : x; }

Tensor strided(const Tensor& x, const Shape& shape, const Strides& strides, std::int64_t offset) {
  Tensor result;
  detail::describe(result, shape, strides, x.dtype());
  detail::fields(result).storage = detail::fields(x).storage;
  // An empty view may start past the end, where no address may be formed.
  const std::int64_t bytes = offset == 0 || shape.count() == 0 ? 0 : offset * size_of(x.dtype());
  detail::fields(result).offset = detail::fields(x).offset + bytes;
  return result;
}

Tensor slice(const Tensor& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  const std::int64_t size = x.size(axis);
  if (count <= 1) step = 1;
  const std::int64_t last = start + (count - 1) * step;
  if (count < 0 || (count > 0 && (start < 0 || start >= size || last < 0 || last >= size))) {
    fail("positions {} to {} are outside axis {} of {}", start, last, axis, x.shape());
  }
  const std::int64_t stride = x.strides()[axis];
  return strided(x, x.shape().with(axis, count), x.strides().with(axis, stride * step),
                 start * stride);
}

Tensor select(const Tensor& x, int axis, std::int64_t index) {
  if (index < 0 || index >= x.size(axis)) {
    fail("index {} is outside axis {} of {}", index, axis, x.shape());
  }
  return strided(x, x.shape().without(axis), x.strides().without(axis), index * x.strides()[axis]);
}

Tensor unsqueeze(const Tensor& x, int axis) {
  if (axis < -x.rank() - 1 || axis > x.rank()) {
    fail("axis {} cannot be added to {}", axis, x.shape());
  }
  const int place = axis < 0 ? axis + x.rank() + 1 : axis;
  const std::int64_t stride = place < x.rank() ? x.shape()[place] * x.strides()[place] : 1;
  return strided(x, x.shape().inserted(place, 1), x.strides().inserted(place, stride));
}

Tensor permute(const Tensor& x, const Shape& order) {
  Shape shape;
  Strides strides;
  for (const std::int64_t axis : order) {
    shape.push_back(x.size(static_cast<int>(axis)));
    strides.push_back(x.strides()[static_cast<int>(axis)]);
  }
  return strided(x, shape, strides);
}

Tensor transpose(const Tensor& x, int a, int b) {
  const std::int64_t size_a = x.size(a);
  const std::int64_t size_b = x.size(b);
  return strided(x, x.shape().with(a, size_b).with(b, size_a),
                 x.strides().with(a, x.strides()[b]).with(b, x.strides()[a]));
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (broadcast_shapes(x.shape(), shape) != shape) {
    fail("{} does not broadcast to {}", x.shape(), shape);
  }
  Strides strides = Shape::filled(shape.rank(), 0);
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (x.shape()[axis] == shape[axis]) strides[axis] = x.strides()[axis];
  }
  return strided(x, shape, strides);
}

std::optional<Tensor> try_reshape(const Tensor& x, const Shape& shape) {
  if (shape.count() != x.count()) fail("{} cannot be reshaped to {}", x.shape(), shape);
  if (x.is_contiguous()) return strided(x, shape, contiguous_strides(shape));

  // From the last axis on, cut each new axis from a run of old axes that are evenly spaced.
  Strides strides = shape;
  int old_axis = x.rank();
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    while (run % shape[axis] != 0) {
      --old_axis;
      if (x.shape()[old_axis] == 1) continue;
      if (run == 1) stride = x.strides()[old_axis];
      if (x.strides()[old_axis] != stride * run) return std::nullopt;
      run *= x.shape()[old_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return strided(x, shape, strides);
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  std::optional<Tensor> result = try_reshape(x, shape);
  if (!result) fail("{} with strides {} has no view as {}", x.shape(), x.strides(), shape);
  return *std::move(result);
}

}  // namespace spool::view
