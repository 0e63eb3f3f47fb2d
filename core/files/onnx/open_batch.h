#pragma once

#include "spool/core/files/onnx/graph.h"

namespace spool::detail::onnx {

using BatchSizes = std::array<std::int64_t, 4>;

/// One graph for any size of batch, from those of a function at four sizes. They may differ only in
/// numbers that are a + b B + c B^2 for a batch of B, or 1 over that: three of the sizes give the
/// coefficients, and the fourth confirms them. It throws if they differ in any other way.
Graph with_open_batch(std::span<const Graph> graphs, const BatchSizes& sizes);

}  // namespace spool::detail::onnx
