#pragma once

#include "spool/core/files/onnx/graph.h"
#include "spool/core/transforms/trees.h"

namespace spool::detail::onnx {

/// One run of a function.
struct Trace {
  Graph graph;
  std::vector<std::string_view> layers;  // that did more with the inputs than copy them, in order
};

/// A dry run leaves out all work that depends on the inputs, which then need no values.
enum class Run : std::uint8_t { real, dry };

/// Calls the function, and turns each backend operation into nodes. Nothing else may refer to
/// `inputs`. It throws for what ONNX cannot hold.
Trace trace(const TensorFunction& function, std::span<const Tensor> inputs,
            const TensorMap& weights, Run run);

}  // namespace spool::detail::onnx
