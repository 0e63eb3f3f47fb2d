#include "spool/backends/cuda/stream.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "spool/backends/cuda/kernel_calls.h"

namespace spool::detail::cuda {
namespace {

std::shared_mutex captures;

/// The stream of each block of device memory. A block's deleter is given only its address.
struct Homes {
  std::mutex mutex;
  std::unordered_map<void*, std::shared_ptr<CUstream_st>> of_block;
};

/// It is never destroyed, since a program's globals may free their memory at exit.
Homes& homes() {
  static Homes& all = *new Homes;
  return all;
}

/// `cudaFree` does not promise to wait for the work that still uses a block.
void free_after_its_work(void* block) {
  std::unique_lock guard(homes().mutex);
  const auto entry = homes().of_block.extract(block);
  guard.unlock();
  Destroyer<cudaStreamSynchronize>()(entry.mapped().get());
  Destroyer<cudaFree>()(block);
}

}  // namespace

cublasStatus_t destroy_between_captures(cublasHandle_t handle) {
  const std::lock_guard guard(captures);
  return cublasDestroy(handle);
}

cusolverStatus_t destroy_solver_between_captures(cusolverDnHandle_t handle) {
  const std::lock_guard guard(captures);
  return cusolverDnDestroy(handle);
}

void between_captures(const std::function<void()>& action) {
  const std::lock_guard guard(captures);
  action();
}

Stream::Stream(const Device& device, Backend& backend)
    : device_(device), cache_(allocator_of(backend)) {
  int count = 0;
  check(cudaGetDeviceCount(&count), fmt::format("open the device '{}'", device));
  if (device.index() >= count) fail("there is no device '{}': CUDA finds {}", device, count);
  select();
  handle_ = make_stream();
  cache_.home = handle_;
  mark_ = make_event();
}

void Stream::wait() const { check(cudaStreamSynchronize(handle()), "finish its work"); }

MemoryBlock Stream::allocate(std::int64_t bytes) const {
  select();
  void* block = nullptr;
  if (!succeeded(cudaMalloc(&block, bytes), cudaErrorMemoryAllocation, "allocate memory"))
    return {nullptr, nullptr};
  const std::lock_guard guard(homes().mutex);
  homes().of_block[block] = handle_;
  return {block, free_after_its_work};
}

std::vector<cudaStream_t> Stream::other_homes(List<const Tensor*> tensors) const {
  std::vector<cudaStream_t> others;
  if (is_capturing_) return others;
  for (const Tensor* tensor : tensors) {
    if (tensor == nullptr || !tensor->has_data()) continue;
    if (tensor->device() != device_)
      fail("{} cannot use a tensor on {}", device_, tensor->device());
    cudaStream_t home = home_of(*tensor);
    if (home != handle() && std::ranges::count(others, home) == 0) others.push_back(home);
  }
  return others;
}

void Stream::launch(const Graph& graph) const {
  check(cudaGraphLaunch(graph.get(), handle()), "launch a graph");
}

Graph Stream::capture(const std::function<void()>& calls) {
  select();
  const std::shared_lock guard(captures);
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
  check(with_room(cache_, [&] { return cudaGraphInstantiate(&graph, nodes, 0); }),
        "make a graph ready");
  return Graph(graph);
}

void Stream::launch_with(cudaKernel_t kernel, const Grid& grid, const void* arguments) const {
  if (grid.blocks == 0) return;
  if (grid.blocks > std::numeric_limits<int>::max())
    fail("the call needs {} blocks of threads, which is more than CUDA can launch", grid.blocks);
  void* first = const_cast<void*>(arguments);
  const dim3 blocks(grid.blocks, grid.layers);
  check(
      again_if_full([&] { return launch_kernel(kernel, blocks, grid.threads, &first, handle()); }),
      "launch a kernel");
}

}  // namespace spool::detail::cuda
