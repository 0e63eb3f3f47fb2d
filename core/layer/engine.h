#pragma once

// What the forward pass, the backward pass and the shape solver have in common.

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
inline void infer_outputs(const AnyLayer& layer, std::span<const Argument> inputs,
                          std::span<Tensor> outputs) {
  Inference inference(layer.info(), inputs, outputs);
  layer.infer(inference);
  if (inference.output_count() != std::ssize(outputs))
    fail("infer states {} of {} outputs", inference.output_count(), outputs.size());
}

}  // namespace spool::detail
