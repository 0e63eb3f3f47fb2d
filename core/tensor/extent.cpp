#include "spool/core/tensor/extent.h"

#include <cstdlib>
#include <utility>

namespace spool::detail {

Extent extent_of(const Shape& shape, const Strides& strides) {
  constexpr std::int64_t farthest = std::int64_t{1} << 56;  // for each axis, so no sum overflows
  if (strides.rank() != shape.rank())
    fail("the strides {} do not fit the shape {}", strides, shape);
  if (checked_count(shape) == 0) return {};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (strides[axis] > farthest / shape[axis] || strides[axis] < -farthest / shape[axis])
      fail("the strides {} are too large for the shape {}", strides, shape);
  }
  Extent extent{.length = 1};
  const Shape order = memory_order(shape, strides);
  for (int place = shape.rank() - 1; place >= 0; --place) {
    const int axis = static_cast<int>(order[place]);
    if (shape[axis] == 1) continue;
    const std::int64_t step = std::abs(strides[axis]);
    if (step < extent.length) extent.may_overlap = true;
    if (strides[axis] < 0) extent.before += step * (shape[axis] - 1);
    extent.length += step * (shape[axis] - 1);
  }
  return extent;
}

Shape memory_order(const Shape& shape, const Strides& strides) {
  Shape order;
  for (int axis = 0; axis < shape.rank(); ++axis) order.push_back(axis);
  const auto step_at = [&](int place) { return std::abs(strides[static_cast<int>(order[place])]); };
  for (int outer = 0; outer < shape.rank(); ++outer) {
    for (int inner = outer + 1; inner < shape.rank(); ++inner) {
      if (shape[outer] != 1 && shape[inner] != 1 && step_at(inner) > step_at(outer))
        std::swap(order[outer], order[inner]);
    }
  }
  return order;
}

}  // namespace spool::detail
