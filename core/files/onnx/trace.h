#pragma once

#include "spool/core/files/onnx/graph.h"
#include "spool/core/transforms/trees.h"

namespace spool::detail::onnx {

/// A size or a number that a layer was given.
struct Figure {
  double value;
  std::string_view layer;
};

/// One run of a function. All but the graph is the same whatever the strides of its tensors.
struct Trace {
  Graph graph;
  std::vector<std::string_view> layers;  // that did more with the inputs than copy them, in order
  std::vector<Figure> sizes;             // of those layers' inputs, and then of the results
  std::vector<Figure> numbers;           // of all operations
};

/// A dry run leaves out all work that depends on the inputs, which then need no values.
enum class Run : std::uint8_t { real, dry };

/// Calls the function, and turns each backend operation into nodes. Nothing else may refer to
/// `inputs`. It throws for what ONNX cannot hold.
Trace trace(const TensorFunction& function, std::span<const Tensor> inputs,
            const TensorMap& weights, Run run);

}  // namespace spool::detail::onnx
