#pragma once

#include "spool/layers/authoring.h"

namespace spool::detail {

/// Keeps the arithmetic on windows far from overflow.
inline constexpr double largest_window_size = 32768;

/// States the output of sliding `window` over input 0.
inline void infer_sliding(Inference& c, const KernelWindow& window, std::int64_t channels) {
  const Shape& x = c.input(0).shape();
  const Shape y = {x[0], channels, window.places(0, x[2]), window.places(1, x[3])};
  if (y[2] < 1 || y[3] < 1 || x[2] == 0 || x[3] == 0) {
    fail("a kernel of {} x {} does not fit data {}, with its padding and dilation",
         window.kernel.height, window.kernel.width, x);
  }
  checked_count(y);
  c.output(y, c.floating_dtype(), channels_last(y));
}

/// Relates all but the channels, and returns the output's shape.
inline Shape& solve_sliding(Solving& c, const KernelWindow& window) {
  Shape& x = c.input(0, 4, 4);
  Shape& y = c.output(0, 4);
  c.same(x[0], y[0]);
  for (const int axis : {0, 1}) {
    if (window.kernel[axis] == unknown) continue;
    if (x[2 + axis] != unknown) {
      c.is(y[2 + axis], window.places(axis, x[2 + axis]));
    } else if (y[2 + axis] != unknown && window.stride[axis] == 1) {
      x[2 + axis] = checked_count({y[2 + axis] + window.dilation[axis] * (window.kernel[axis] - 1) -
                                   2 * window.padding[axis]});
    }
  }
  return y;
}

}  // namespace spool::detail
