#pragma once

#include "spool/core/files/onnx/graph.h"

namespace spool::detail::onnx {

/// The bytes of the .onnx file. `names` are those of the inputs and then of the outputs.
std::string encode_model(const Graph& graph, const std::vector<std::string>& names);

}  // namespace spool::detail::onnx
