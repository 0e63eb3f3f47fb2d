#pragma once

// The state behind the stand-ins. Work is only queued, and runs when the host waits for it: then
// just what that wait calls for, and nothing of any other stream.

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "memory.h"

using Work = std::function<cudaError_t()>;

// The types behind CUDA's handles. Streams are kept for good, since events may outlive them.
struct CUgraphNode_st {
  Work work;
  int depth;  // one more than that of any node that it waits for
};

struct CUgraph_st {
  int device = 0;
  std::deque<CUgraphNode_st> nodes{};
  std::vector<CUgraphNode_st*> awaited{};  // by the next node to be captured
  bool is_invalid = false;

  void add(Work work);
};

struct CUgraphExec_st {
  int device;
  std::vector<Work> work;  // in the order in which it runs
};

struct CUstream_st {
  int device = 0;
  bool is_destroyed = false;
  std::deque<Work> queue;
  std::size_t finished = 0;
  CUgraph_st* capture = nullptr;  // gets the work, if there is one

  std::size_t submitted() const { return finished + queue.size(); }
};

struct CUevent_st {
  int device = 0;
  CUstream_st* stream = nullptr;  // null until it is recorded
  std::size_t position = 0;
};

namespace simulated {

inline thread_local int current_device = 0;

/// False if SIMULATED_WORK is "off". The device then has the size of an H100, but compiles nothing,
/// runs nothing and reads as zeros, so a program of any size can show what it would launch.
bool does_work();

/// What this thread is capturing.
inline thread_local CUgraph_st* own_capture = nullptr;

/// For a call that waits, allocates or reaches beyond the graph: if this thread is capturing, that
/// is an error and ends the capture's use.
inline bool breaks_capture() {
  if (own_capture != nullptr) own_capture->is_invalid = true;
  return own_capture != nullptr;
}

/// Whether a library finds the memory that it takes for a handle, a plan or a graph.
bool library_has_room();

/// Keeps an error for cudaGetLastError.
cudaError_t noted(cudaError_t status);

struct Device {
  /// Refuses a stream that is gone or is another device's.
  cudaError_t enqueue(cudaStream_t stream, Work work);
  /// Runs the stream's work up to this position. A failure stays, as on a real device.
  cudaError_t run(CUstream_st& stream, std::size_t position);
  /// The same, for the host, which it counts as a wait.
  cudaError_t wait(CUstream_st& stream, std::size_t position);

  /// For a library's work: opens this range, or says that it is not within one allocation.
  bool reach(const void* start, std::size_t bytes) {
    return memory.holds(start, bytes) && memory.open(start);
  }

  std::recursive_mutex mutex;
  Memory memory;
  std::list<CUstream_st> streams;
  cudaError_t failure = cudaSuccess;
  long waits = 0;
  long submissions = 0;  // of work or of a whole graph
  long nodes_abreast = 0;
};

/// Holds the device's lock until the end of the expression, or of its scope.
class Locked {
 public:
  Locked();
  Device* operator->() const { return &device_; }
  Device& operator*() const { return device_; }

 private:
  Device& device_;
  std::lock_guard<std::recursive_mutex> guard_;
};

}  // namespace simulated
