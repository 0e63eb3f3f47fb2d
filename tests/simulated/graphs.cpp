// Graphs that are captured from one stream. While a thread captures, the other stand-ins refuse to
// wait, to allocate, to free, to load code, to touch the host's memory and to use events.

#include <memory>
#include <utility>

#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

// The global mode would forbid other threads their work, and the relaxed one hides mistakes.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const Locked device;
  if (stream == nullptr || mode != cudaStreamCaptureModeThreadLocal || own_capture != nullptr)
    return noted(cudaErrorNotSupported);
  if (stream->capture != nullptr) return noted(cudaErrorIllegalState);
  own_capture = stream->capture = new CUgraph_st{.device = stream->device, .nodes = {}};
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

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
  if (graph == nullptr) return noted(cudaErrorInvalidValue);
  if (flags != 0) return noted(cudaErrorNotSupported);
  if (!library_has_room()) return noted(cudaErrorMemoryAllocation);
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const Locked device;
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  if (stream == nullptr || stream->device != graphExec->device) return noted(cudaErrorInvalidValue);
  const cudaError_t status = device->enqueue(stream, [] { return cudaSuccess; });
  if (status == cudaSuccess)
    stream->queue.insert(stream->queue.end(), graphExec->nodes.begin(), graphExec->nodes.end());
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
