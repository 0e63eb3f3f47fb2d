#pragma once

// Moving values from one module into another, which keeps its own tensors. So its optimizer and its
// replayed plans go on working. If the two differ in a name or a shape, nothing changes.

#include "spool/core/train/module.h"

namespace spool {

namespace detail {
void copy_state(const TensorMap& target, const TensorMap& source);
void update_ema(const Visit& average, const TensorMap& model, double decay);
}  // namespace detail

/// Overwrites every parameter, buffer and number of `target` with that of `source`, in the target's
/// dtype and on its device.
template <Module M, Module Source>
void copy_state(M& target, const Source& source) {
  detail::copy_state(state_of(target), state_of(const_cast<Source&>(source)));
}

/// One step of an exponential moving average: each parameter of `average` becomes `decay` times
/// itself plus the rest times the model's. Buffers and numbers are copied. Start with a
/// `deep_copy`, in f32 if the model is of a half type.
template <Module M>
void update_ema(M& average, const M& model, double decay) {
  detail::update_ema(detail::visited(average), state_of(const_cast<M&>(model)), decay);
}

}  // namespace spool
