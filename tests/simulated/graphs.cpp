// Graphs that are captured from one stream. While a thread captures, the other stand-ins refuse to
// wait, to allocate, to free, to load code, to touch the host's memory and to use events.
//
// A graph promises no order but that of its edges. Here its branches take turns, node by node, and
// the last goes first, which is the order most likely to show an edge that is missing.

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

void CUgraph_st::add(Work work) {
  int depth = 0;
  for (const CUgraphNode_st* node : awaited) depth = std::max(depth, node->depth + 1);
  awaited = {&nodes.emplace_back(CUgraphNode_st{std::move(work), depth})};
}

/// How many nodes of the graphs so far are as deep as an earlier one, and so on another branch.
extern "C" long simulated_nodes_abreast() { return Locked()->nodes_abreast; }

// The global mode would forbid other threads their work, and the relaxed one hides mistakes.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const Locked device;
  if (stream == nullptr || mode != cudaStreamCaptureModeThreadLocal || own_capture != nullptr)
    return noted(cudaErrorNotSupported);
  if (stream->capture != nullptr) return noted(cudaErrorIllegalState);
  own_capture = stream->capture = new CUgraph_st{.device = stream->device};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const Locked device;
  *pGraph = nullptr;
  if (stream->capture == nullptr) return noted(cudaErrorIllegalState);
  if (stream->capture != own_capture) return noted(cudaErrorStreamCaptureWrongThread);
  std::unique_ptr<CUgraph_st> graph(std::exchange(own_capture, stream->capture = nullptr));
  if (graph->is_invalid) return noted(cudaErrorStreamCaptureInvalidated);
  *pGraph = graph.release();
  return cudaSuccess;
}

// CUDA 13 has added the data of edges to this call and the next.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* id_out, cudaGraph_t* graph_out,
                                     const cudaGraphNode_t** dependencies_out,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** edgeData_out,
#endif
                                     size_t* numDependencies_out) {
#if CUDART_VERSION >= 13000
  if (edgeData_out != nullptr && dependencies_out == nullptr) return noted(cudaErrorInvalidValue);
  if (edgeData_out != nullptr) *edgeData_out = nullptr;
#endif
  const Locked device;
  if (stream == nullptr || id_out != nullptr || graph_out != nullptr)
    return noted(cudaErrorNotSupported);
  if (captureStatus_out == nullptr) return noted(cudaErrorInvalidValue);
  const CUgraph_st* graph = stream->capture;
  if (graph == nullptr || graph->is_invalid) {
    *captureStatus_out =
        graph == nullptr ? cudaStreamCaptureStatusNone : cudaStreamCaptureStatusInvalidated;
    return cudaSuccess;
  }
  *captureStatus_out = cudaStreamCaptureStatusActive;
  if (dependencies_out != nullptr) *dependencies_out = graph->awaited.data();
  if (numDependencies_out != nullptr) *numDependencies_out = graph->awaited.size();
  return cudaSuccess;
}

// Nodes that this leaves behind are no error when the capture ends. A node may not be named twice,
// as when one is added to a graph by hand.
cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* dependencies,
#if CUDART_VERSION >= 13000
                                                const cudaGraphEdgeData* dependencyData,
#endif
                                                size_t numDependencies, unsigned flags) {
#if CUDART_VERSION >= 13000
  if (dependencyData != nullptr) return noted(cudaErrorNotSupported);
#endif
  const Locked device;
  if (stream == nullptr || stream->capture == nullptr) return noted(cudaErrorIllegalState);
  if (flags != cudaStreamSetCaptureDependencies || numDependencies == 0)
    return noted(cudaErrorNotSupported);
  const std::vector nodes(dependencies, dependencies + numDependencies);
  if (std::set(nodes.begin(), nodes.end()).size() != nodes.size())
    return noted(cudaErrorInvalidValue);
  stream->capture->awaited = nodes;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
  if (graph == nullptr) return noted(cudaErrorInvalidValue);
  if (flags != 0) return noted(cudaErrorNotSupported);
  if (!library_has_room()) return noted(cudaErrorMemoryAllocation);
  std::map<int, std::deque<Work>> by_depth;
  for (const CUgraphNode_st& node : graph->nodes) by_depth[node.depth].push_front(node.work);
  Locked()->nodes_abreast += std::ssize(graph->nodes) - std::ssize(by_depth);
  *pGraphExec = new CUgraphExec_st{graph->device, {}};
  for (const auto& [depth, work] : by_depth)
    (*pGraphExec)->work.insert((*pGraphExec)->work.end(), work.begin(), work.end());
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const Locked device;
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  if (stream == nullptr || stream->device != graphExec->device) return noted(cudaErrorInvalidValue);
  const cudaError_t status = device->enqueue(stream, [] { return cudaSuccess; });
  if (status == cudaSuccess && does_work())
    stream->queue.insert(stream->queue.end(), graphExec->work.begin(), graphExec->work.end());
  return noted(status);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

// Launches that are under way still finish.
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}
