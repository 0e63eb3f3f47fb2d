#pragma once

#include <cstdint>

#include "spool/core/tensor/shape.h"

namespace spool {

/// A size for each axis of an image: `3` for both, or `{3, 5}`.
struct Size2d {
  constexpr Size2d(std::int64_t both = 0) : height(both), width(both) {}
  constexpr Size2d(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  /// 0 for the height, 1 for the width.
  constexpr std::int64_t operator[](int axis) const { return axis == 0 ? height : width; }
  friend constexpr bool operator==(const Size2d&, const Size2d&) = default;

  std::int64_t height;  ///< down the image
  std::int64_t width;   ///< across it
};

/// How a kernel slides over an image.
struct KernelWindow {
  Size2d kernel = 1;    ///< the number of taps
  Size2d stride = 1;    ///< the step from one place to the next
  Size2d padding = 0;   ///< added on each side of the image
  Size2d dilation = 1;  ///< the step from one tap to the next

  /// How many places it takes along `axis` of an image of `size`. Below 1 if it does not fit.
  constexpr std::int64_t places(int axis, std::int64_t size) const {
    const std::int64_t room = size + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1;
    return room < 0 ? 0 : room / stride[axis] + 1;
  }
};

/// The strides of an [N, C, H, W] tensor whose channels are neighbours in memory.
inline Strides channels_last(const Shape& shape) { return dense_strides(shape, {4, 1, 3, 2}); }

}  // namespace spool
