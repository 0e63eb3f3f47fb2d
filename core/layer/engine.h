#pragma once

// What the forward pass, the backward pass and the shape solver have in common.

#include <vector>

#include "spool/core/layer/layer.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail {

/// Runs `step`, and puts the layer's name in front of any error.
template <class Step>
auto in_name_of(const LayerInfo& info, Step step) {
  try {
    return step();
  } catch (const Error& error) {
    fail("{}: {}", info.name, error.what());
  }
}

/// Gives each of `outputs` its layout, without data.
void infer_outputs(const AnyLayer& layer, std::span<const Argument> inputs,
                   std::span<Tensor> outputs);

/// The held outputs of one evaluation of a function, in order, for later ones to use again.
struct HeldOutputs {
  std::vector<Tensor> values;
  std::size_t next = 0;
};

}  // namespace spool::detail
