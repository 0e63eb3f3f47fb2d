#include "spool/core/tensor/axes.h"

#include "spool/core/hash.h"

namespace spool {

Shape collapse(Shape shape, AxisMask mask) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (has_axis(mask, axis)) shape[axis] = 1;
  }
  return shape;
}

Axes Axes::range(int first, int last) {
  Axes axes;
  axes.all_ = false;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

void Axes::push_back(int axis) {
  if (count_ == max_rank) fail("a tensor has at most {} axes", max_rank);
  axes_[count_++] = axis;
  all_ = false;
}

AxisMask Axes::resolve(const Shape& shape) const {
  if (all_) return (1U << shape.rank()) - 1;
  AxisMask mask = 0;
  for (int n = 0; n < count_; ++n) {
    // As in PyTorch, a tensor of rank 0 counts as one row along axis 0 or -1.
    if (shape.rank() == 0 && (axes_[n] == 0 || axes_[n] == -1)) continue;
    const int axis = resolve_axis(axes_[n], shape);
    if (has_axis(mask, axis)) fail("axis {} of {} is named twice", axis, shape);
    mask |= 1U << axis;
  }
  return mask;
}

std::uint64_t detail::hash_of(const Axes& axes) {
  std::uint64_t hash = mix(axes.all_, axes.count_);
  for (int n = 0; n < axes.count_; ++n) hash = mix(hash, axes.axes_[n]);
  return hash;
}

std::string to_string(const Axes& axes) {
  if (axes.all_) return "all";
  std::string text;
  for (int n = 0; n < axes.count_; ++n)
    text += fmt::format("{}{}", n > 0 ? "," : "", axes.axes_[n]);
  return text;
}

}  // namespace spool
