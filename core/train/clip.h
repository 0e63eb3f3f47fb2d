#pragma once

#include "spool/core/train/module.h"

namespace spool {

/// Scales the gradients together so that their joint Euclidean norm is at most `max_norm`.
/// Returns the norm that they had, as a tensor, so nothing waits for the device.
Tensor clip_grad_norm(const Parameters& parameters, double max_norm);

/// Clamps each element of each gradient to [-limit, limit].
void clip_grad_value(const Parameters& parameters, double limit);

}  // namespace spool
