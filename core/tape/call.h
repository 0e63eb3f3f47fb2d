#pragma once

#include <vector>

#include "spool/core/layer/layer.h"

namespace spool {

/// Runs a layer, and records it if the open tape follows any of its inputs. Returns every output,
/// hidden ones too. An optional input that is absent is an undefined tensor.
std::vector<Tensor> call_all(AnyLayer& layer, List<Argument> inputs);

/// The same, returning the first output.
Tensor call(AnyLayer& layer, List<Argument> inputs);

template <Layer L>
std::vector<Tensor> call_all(L layer, List<Argument> inputs) {
  detail::ErasedLayer<L> erased(std::move(layer));
  return call_all(erased, inputs);
}

template <Layer L>
Tensor call(L layer, List<Argument> inputs) {
  detail::ErasedLayer<L> erased(std::move(layer));
  return call(erased, inputs);
}

}  // namespace spool
