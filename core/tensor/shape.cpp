#include "spool/core/tensor/shape.h"

#include <algorithm>
#include <cstdlib>

namespace spool {

Shape Shape::filled(int rank, std::int64_t size) {
  Shape result;
  for (int axis = 0; axis < rank; ++axis) result.push_back(size);
  return result;
}

Shape Shape::with(int axis, std::int64_t size) const {
  Shape result = *this;
  result[axis] = size;
  return result;
}

Shape Shape::without(int axis) const {
  Shape result = before(axis);
  for (int next = result.rank_ + 1; next < rank_; ++next) result.push_back(sizes_[next]);
  return result;
}

Shape Shape::inserted(int axis, std::int64_t size) const {
  const int place = axis < 0 ? axis + rank_ + 1 : axis;
  Shape result = before(place);
  result.push_back(size);
  for (int next = place; next < rank_; ++next) result.push_back(sizes_[next]);
  return result;
}

Shape Shape::before(int axis) const {
  Shape result = *this;
  result.rank_ = axis < 0 ? axis + rank_ : axis;
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += size == unknown ? "?" : std::to_string(size);
  }
  return text + "]";
}

int resolve_axis(int axis, const Shape& shape, std::string_view parameter) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    fail("{} {} is out of range for {}", parameter, axis, shape);
  }
  return axis < 0 ? axis + shape.rank() : axis;
}

bool can_broadcast(const Shape& a, const Shape& b) {
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) return false;
  }
  return true;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return can_broadcast(shape, target) && broadcast_shapes(shape, target) == target;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!can_broadcast(a, b)) fail("shapes {} and {} do not broadcast", a, b);
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    if (result[axis] == 1) result[axis] = shorter[axis];
  }
  return result;
}

std::int64_t checked_count(const Shape& shape) {
  // Leaves room to count bytes. Sizes beside a zero count too, since strides are made of them.
  constexpr std::int64_t limit = std::int64_t{1} << 56;
  std::int64_t extent = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative or unknown size", shape);
    if (__builtin_mul_overflow(extent, std::max<std::int64_t>(size, 1), &extent) ||
        extent > limit) {
      fail("shape {} is too large", shape);
    }
  }
  return shape.count();
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Strides dense_strides(const Shape& shape, const Strides& model) {
  Strides strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    // A broadcast model says nothing about order.
    if (model[axis] == 0 && shape[axis] > 1) return contiguous_strides(shape);
    strides[axis] = 1;
    for (int other = 0; other < shape.rank(); ++other) {
      const std::int64_t lead = std::abs(model[axis]) - std::abs(model[other]);
      const bool is_inside = lead > 0 || (lead == 0 && other > axis);
      if (is_inside) strides[axis] *= std::max<std::int64_t>(shape[other], 1);
    }
  }
  return strides;
}

}  // namespace spool
