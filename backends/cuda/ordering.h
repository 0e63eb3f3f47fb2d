#pragma once

// Streams, the events that order them, and their memory. The NCCL component shares these.

#include "spool/backends/cuda/status.h"
#include "spool/core/backend/allocator.h"

namespace spool::detail::cuda {

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using StreamHandle = Owned<cudaStream_t, cudaStreamDestroy>;

/// Makes the device this thread's current one.
inline void select_device(const Device& device) {
  check(cudaSetDevice(device.index()), "select the device");
}

inline StreamHandle make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return StreamHandle(stream);
}

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return Event(event);
}

/// What `later` gets from now on waits for what `earlier` has so far.
inline void order(cudaStream_t earlier, cudaStream_t later, const Event& mark) {
  check(cudaEventRecord(mark.get(), earlier), "mark a stream");
  check(cudaStreamWaitEvent(later, mark.get(), cudaEventWaitDefault), "order two streams");
}

/// Makes a call that takes device memory, and returns its status. If it fails, the backend's cached
/// memory is freed and it is made once more. That is so for any failure, because the libraries have
/// several statuses for a full device.
template <class Call>
auto with_room(Allocator& cache, const Call& call) {
  using Status = decltype(call());
  if (call() == Status()) return Status();
  cudaGetLastError();
  cache.trim();
  return call();
}

/// All work on a tensor is ordered with this stream.
inline cudaStream_t home_of(const Tensor& tensor) {
  tensor.address();  // throws for one of replay's placeholders, which has no home
  return static_cast<cudaStream_t>(fields(tensor).storage->allocator->home.get());
}

}  // namespace spool::detail::cuda
