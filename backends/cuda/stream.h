#pragma once

#include <functional>
#include <vector>

#include "spool/backends/cuda/device/fault_record.h"
#include "spool/backends/cuda/half_copies.h"
#include "spool/backends/cuda/ordering.h"
#include "spool/core/backend/backend.h"
#include "spool/core/plan/launch_listener.h"

namespace spool::detail::cuda {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// `cublasDestroy` waits for the whole device, which would spoil a capture on any thread. This lets
/// those end first.
cublasStatus_t destroy_between_captures(cublasHandle_t handle);
/// The same for cuSOLVER, whose handle holds one of cuBLAS.
cusolverStatus_t destroy_solver_between_captures(cusolverDnHandle_t handle);
/// The same for any `action` that waits for the whole device.
void between_captures(const std::function<void()>& action);

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

struct Grid {
  std::int64_t blocks;
  dim3 threads = block_size;
  std::int64_t layers = 1;  ///< `gridDim.y`
};

/// A thread for each of `count` items.
inline Grid grid_for(std::int64_t count) { return {divide_up(count, block_size)}; }

/// The queue of one backend's work, and the home of its tensors: their memory is reused in its
/// order, so all that another backend does with them is ordered with it too.
class Stream {
 public:
  Stream(const Device& device, Backend& backend);

  /// Where work goes now.
  cudaStream_t handle() const { return is_capturing_ ? capturing_.get() : handle_.get(); }
  void select() const { select_device(device_); }

  /// Calls `enqueue`, which puts work on these tensors into the stream. Null ones do not count.
  template <class Enqueue>
  void submit(List<const Tensor*> tensors, const Enqueue& enqueue) const {
    select();
    outdate_half_copies(tensors);
    if (launch_listener != nullptr && !is_capturing_) launch_listener->launched(tensors);
    const std::vector<cudaStream_t> others = other_homes(tensors);
    for (cudaStream_t other : others) order(other, handle(), mark_);
    enqueue();
    for (cudaStream_t other : others) order(handle(), other, mark_);
  }

  /// Makes a call that queues work, and returns its status. The first use of a kernel takes device
  /// memory to load it, so if there is none, the cached memory is freed and the call is made again.
  template <class Call>
  auto again_if_full(const Call& call) const {
    auto status = call();
    if (!is_out_of_memory(status) || is_capturing_) return status;
    cudaGetLastError();
    cache_.trim();
    return call();
  }

  /// Within `submit`. Every kernel takes one struct.
  template <class Arguments>
  void launch(cudaKernel_t kernel, const Grid& grid, const Arguments& arguments) const {
    launch_with(kernel, grid, &arguments);
  }

  void launch(const Graph& graph) const;

  /// A graph of the work that `calls` submits, none of which is run. Its tensors are ordered with
  /// their homes when it is launched.
  Graph capture(const std::function<void()>& calls);

  void wait() const;

  /// Device memory for this stream's work, or null if there is none. Giving it back waits for the
  /// stream.
  MemoryBlock allocate(std::int64_t bytes) const;

 private:
  std::vector<cudaStream_t> other_homes(List<const Tensor*> tensors) const;
  void launch_with(cudaKernel_t kernel, const Grid& grid, const void* arguments) const;

  Device device_;
  Allocator& cache_;
  std::shared_ptr<CUstream_st> handle_;
  Event mark_;
  // Other threads may order their work with `handle_` at any time, and would join a capture there.
  StreamHandle capturing_;
  bool is_capturing_ = false;
};

}  // namespace spool::detail::cuda
