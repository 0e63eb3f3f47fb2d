#pragma once

// Convolutions whose groups have too few outputs to fill a vector, such as depthwise ones.

#include "spool/backends/cpu/sliding.h"

namespace spool::detail::cpu::narrow_groups {

/// `weight` is contiguous [terms, all outputs]. `bias` may be null.
void convolve(Backend& backend, const Sliding& s, const float* weight, const float* bias);
/// Returns a contiguous tensor [terms, all outputs].
Tensor weight_grad(Backend& backend, const Sliding& s);

}  // namespace spool::detail::cpu::narrow_groups
