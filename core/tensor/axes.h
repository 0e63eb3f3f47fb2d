#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "spool/core/tensor/shape.h"

namespace spool {

/// Bit `n` stands for axis `n`.
using AxisMask = unsigned;

/// Whether `mask` has this axis, which is counted from the front.
constexpr bool has_axis(AxisMask mask, int axis) { return (mask >> axis & 1U) != 0; }

/// `shape` with size 1 on the axes of `mask`.
Shape collapse(Shape shape, AxisMask mask);

class Axes;

namespace detail {
/// Equal for equal choices.
std::uint64_t hash_of(const Axes& axes);
}  // namespace detail

/// A choice of axes: `1`, `{0, -1}`, or by default all of them.
class Axes {
 public:
  constexpr Axes() = default;
  Axes(int axis) { push_back(axis); }
  Axes(std::initializer_list<int> axes) {
    for (const int axis : axes) push_back(axis);
  }

  /// The axes from `first` up to but not including `last`, which may be none at all.
  static Axes range(int first, int last);

  /// Adds an axis. The first one ends the default of all axes.
  void push_back(int axis);

  /// Throws for an axis that `shape` lacks or that is named twice.
  AxisMask resolve(const Shape& shape) const;

  friend std::string to_string(const Axes& axes);

 private:
  friend std::uint64_t detail::hash_of(const Axes& axes);

  std::array<int, max_rank> axes_{};
  int count_ = 0;
  bool all_ = true;
};

}  // namespace spool
