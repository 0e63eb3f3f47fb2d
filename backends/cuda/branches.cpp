// A stream that is being captured has a set of nodes that its next work will wait for. Setting that
// makes branches without further streams, so the libraries' handles can keep the one they have.

#include "spool/backends/cuda/branches.h"

#include <algorithm>
#include <vector>

namespace spool::detail::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

// An edge's data can only let a node start early, so it is safe to leave behind.
Nodes awaited_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData* edges = nullptr;
  const cudaError_t result =
      cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count);
#else
  const cudaError_t result =
      cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
#endif
  check(result, "find the ends of a graph");
  return status == cudaStreamCaptureStatusActive ? Nodes(nodes, nodes + count) : Nodes();
}

void await_nodes(cudaStream_t stream, Nodes nodes) {
#if CUDART_VERSION >= 13000
  const cudaError_t result = cudaStreamUpdateCaptureDependencies(
      stream, nodes.data(), nullptr, nodes.size(), cudaStreamSetCaptureDependencies);
#else
  const cudaError_t result = cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(),
                                                                 cudaStreamSetCaptureDependencies);
#endif
  check(result, "make a branch of a graph");
}

}  // namespace

void capture_branches(cudaStream_t stream, std::span<const std::function<void()>> branches) {
  // CUDA does not say that the set may be made empty, so a graph starts with one branch.
  const Nodes start = branches.size() > 1 ? awaited_nodes(stream) : Nodes();
  Nodes ends;
  for (const std::function<void()>& branch : branches) {
    if (!start.empty()) await_nodes(stream, start);
    branch();
    if (start.empty()) continue;
    for (cudaGraphNode_t end : awaited_nodes(stream)) {
      if (std::ranges::count(ends, end) == 0) ends.push_back(end);
    }
  }
  if (!ends.empty()) await_nodes(stream, ends);
}

}  // namespace spool::detail::cuda
