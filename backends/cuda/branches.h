#pragma once

#include <functional>
#include <span>

#include "spool/backends/cuda/status.h"

namespace spool::detail::cuda {

/// While `stream` is captured: the work of each function becomes a branch of the graph. All start
/// after what the stream has so far, and what it gets next waits for them all.
void capture_branches(cudaStream_t stream, std::span<const std::function<void()>> branches);

}  // namespace spool::detail::cuda
