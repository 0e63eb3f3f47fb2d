#pragma once

// A module as a function of its weights, as meta-learning and ensembles need it.

#include "spool/core/train/module.h"

namespace spool {

/// The parameters that are not frozen, by their names. Tied weights are here once.
TensorMap weights_of(const Parameters& parameters);
template <Module M>
TensorMap weights_of(const M& module) {
  return weights_of(Parameters(const_cast<M&>(module)));  // this visit changes nothing
}

namespace detail {

using VisitParameters = std::function<void(const decltype(Visit::on_parameter)&)>;
void bind_weights(const VisitParameters& of_copy, const VisitParameters& of_other_copy,
                  const TensorMap& weights);

}  // namespace detail

/// A copy of `module` that computes with these tensors in the place of the parameters of their
/// names, and shares the rest. Gradients go to those tensors, and to whatever they came from. The
/// copy is for calling: an optimizer cannot train it.
///
///     Tensor y = with_weights(net, adapted)(x);
template <Module M>
M with_weights(const M& module, const TensorMap& weights) {
  M copy = module;
  M other = module;
  detail::bind_weights([&](const auto& visit) { detail::visited(copy, {.on_parameter = visit}); },
                       [&](const auto& visit) { detail::visited(other, {.on_parameter = visit}); },
                       weights);
  return copy;
}

}  // namespace spool
