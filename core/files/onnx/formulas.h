#pragma once

#include <functional>

#include "spool/core/backend/operation.h"
#include "spool/core/files/onnx/graph.h"

namespace spool::detail::onnx {

/// f64 if any tensor of an operation is, else f32.
DType real_dtype_of(Inputs inputs, Outputs outputs);

/// Adds a formula's instructions to the graph, but for its `require`s. The result has a value for
/// each output that is not skipped, which broadcasts to that output.
std::vector<Id> add_formula(Graph& graph, const operation::Map& call, Inputs inputs,
                            Outputs outputs, const std::function<Id(const Tensor&)>& read);

}  // namespace spool::detail::onnx
