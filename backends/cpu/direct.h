#pragma once

// Convolution as it is written: each result is the sum of a window's terms times their weights.

#include "spool/backends/cpu/sliding.h"

namespace spool::detail::cpu::direct {

/// Whether the padding is small enough to be written out.
bool suits(const Sliding& s);

/// `weight` is [terms, all outputs]. `bias` may be null.
void convolve(Backend& backend, const Sliding& s, const Matrix<const float>& weight,
              const float* bias);
/// Returns a contiguous tensor [terms, all outputs].
Tensor weight_grad(Backend& backend, const Sliding& s);

}  // namespace spool::detail::cpu::direct
