#include "spool/backends/cuda/stream.h"

#include <algorithm>
#include <limits>

#include "spool/core/backend/allocator.h"

namespace spool::detail::cuda {
namespace {

Owned<cudaStream_t, cudaStreamDestroy> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return Owned<cudaStream_t, cudaStreamDestroy>(stream);
}

}  // namespace

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return Event(event);
}

Stream::Stream(const Device& device, Backend& backend) : device_(device) {
  int count = 0;
  check(cudaGetDeviceCount(&count), fmt::format("open the device '{}'", device));
  if (device.index() >= count) fail("there is no device '{}': CUDA finds {}", device, count);
  select();
  handle_ = make_stream();
  allocator_of(backend).home = handle_;
  mark_ = make_event();
}

void Stream::select() const { check(cudaSetDevice(device_.index()), "select the device"); }

void Stream::wait() const { check(cudaStreamSynchronize(handle()), "finish its work"); }

std::vector<cudaStream_t> Stream::other_homes(List<const Tensor*> tensors) const {
  std::vector<cudaStream_t> others;
  if (is_capturing_) return others;
  for (const Tensor* tensor : tensors) {
    if (tensor == nullptr || !tensor->has_data()) continue;
    if (tensor->device() != device_)
      fail("{} cannot use a tensor on {}", device_, tensor->device());
    tensor->address();  // throws for one of replay's placeholders, which has no home
    auto* home = static_cast<cudaStream_t>(fields(*tensor).storage->allocator->home.get());
    if (home != handle() && std::ranges::count(others, home) == 0) others.push_back(home);
  }
  return others;
}

void Stream::order(cudaStream_t earlier, cudaStream_t later) const {
  check(cudaEventRecord(mark_.get(), earlier), "mark a stream");
  check(cudaStreamWaitEvent(later, mark_.get(), cudaEventWaitDefault), "order two streams");
}

void Stream::launch(const Graph& graph) const {
  check(cudaGraphLaunch(graph.get(), handle()), "launch a graph");
}

Graph Stream::capture(const std::function<void()>& calls) {
  select();
  if (!capturing_) capturing_ = make_stream();
  check(cudaStreamBeginCapture(capturing_.get(), cudaStreamCaptureModeThreadLocal),
        "begin to capture a graph");
  is_capturing_ = true;
  std::exception_ptr failure;
  try {
    calls();
  } catch (...) {
    failure = std::current_exception();
  }
  is_capturing_ = false;
  cudaGraph_t nodes = nullptr;
  const cudaError_t status = cudaStreamEndCapture(capturing_.get(), &nodes);
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(nodes);
  if (failure) {
    cudaGetLastError();
    std::rethrow_exception(failure);
  }
  check(status, "capture a graph");
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, nodes, 0), "make a graph ready");
  return Graph(graph);
}

void Stream::launch_with(cudaKernel_t kernel, const Grid& grid, const void* arguments) const {
  if (grid.blocks == 0) return;
  if (grid.blocks > std::numeric_limits<int>::max())
    fail("the call needs {} blocks of threads, which is more than CUDA can launch", grid.blocks);
  void* first = const_cast<void*>(arguments);
  check(cudaLaunchKernel(kernel, dim3(grid.blocks, grid.layers), grid.threads, &first, 0, handle()),
        "launch a kernel");
}

}  // namespace spool::detail::cuda
