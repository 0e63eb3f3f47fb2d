#pragma once

// What the generators and the initializers share: drawing in pieces, so that a large tensor needs
// little memory beyond its own, and bounds that rounding must not cross.

#include <functional>

#include "spool/core/runtime/runtime.h"

namespace spool::detail {

/// Calls `use(piece, z)` for each piece of the contiguous `target`. `z` holds the standard normal
/// numbers that `Random::normal` would put there, in the target's compute dtype.
void draw_normal_pieces(Backend& backend, const Tensor& state, const Tensor& target,
                        const std::function<void(const Tensor& piece, const Tensor& z)>& use);

struct Bounds {
  double least;
  double most;
};

/// The least and the greatest number of a floating dtype from `low` to `high`, both included. If
/// there is none, both are `low`.
Bounds bounds_within(double low, double high, DType dtype);

}  // namespace spool::detail
