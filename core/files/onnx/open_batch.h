#pragma once

#include "spool/core/files/onnx/trace.h"

namespace spool::detail::onnx {

using BatchSizes = std::array<std::int64_t, 4>;

/// One graph for any size of batch, from those of a function at four sizes. They may differ only in
/// numbers that are a + b B + c B^2 for a batch of B, or 1 over that: three of the sizes give the
/// coefficients, and the fourth confirms them. It throws if they differ in any other way.
Graph with_open_batch(std::span<const Trace> traces, const BatchSizes& sizes);

/// Throws unless the sizes and numbers of `other`, a run with a batch of `size`, follow the same
/// rules as those of the four `traces`.
void check_same_rules(std::span<const Trace> traces, const BatchSizes& sizes, const Trace& other,
                      std::int64_t size);

}  // namespace spool::detail::onnx
