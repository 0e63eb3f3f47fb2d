#include "device.h"

#include <cstdlib>
#include <fstream>
#include <string_view>

namespace simulated {
namespace {

/// It is never destroyed, since a program's globals may free their memory at exit.
Device& the_device() {
  static Device& device = []() -> Device& {
    auto* made = new Device;
    if (!does_work()) made->memory.leave_unused(std::size_t{80} << 30);
    return *made;
  }();
  return device;
}

/// For tests of whole programs.
[[gnu::destructor]] void report_waits() {
  if (const char* path = std::getenv("SIMULATED_WAITS")) std::ofstream(path) << Locked()->waits;
}

}  // namespace

/// How often the host has waited for the device.
extern "C" long simulated_waits() { return Locked()->waits; }

/// How often it has put something into a stream.
extern "C" long simulated_submissions() { return Locked()->submissions; }

/// Makes the device so small that it has just this much memory left. Returns how much it had.
extern "C" std::size_t simulated_leave_unused(std::size_t bytes) {
  return Locked()->memory.leave_unused(bytes);
}

bool does_work() {
  static const char* const setting = std::getenv("SIMULATED_WORK");
  return setting == nullptr || std::string_view(setting) != "off";
}

bool library_has_room() { return Locked()->memory.unused() >= 1 << 20; }

Locked::Locked() : device_(the_device()), guard_(device_.mutex) {}

cudaError_t Device::enqueue(cudaStream_t stream, Work work) {
  if (failure != cudaSuccess) return failure;
  if (stream == nullptr) return cudaErrorNotSupported;  // the default stream waits for all others
  if (stream->is_destroyed || stream->device != current_device)
    return cudaErrorInvalidResourceHandle;
  if (stream->capture != nullptr) {
    if (stream->capture->is_invalid) return cudaErrorStreamCaptureInvalidated;
    stream->capture->add(std::move(work));
    return cudaSuccess;
  }
  ++submissions;
  if (does_work()) stream->queue.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t Device::run(CUstream_st& stream, std::size_t position) {
  while (failure == cudaSuccess && stream.finished < position) {
    failure = stream.queue.front()();
    if (!memory.close() && failure == cudaSuccess) failure = cudaErrorIllegalAddress;
    stream.queue.pop_front();
    ++stream.finished;
  }
  return failure;
}

cudaError_t Device::wait(CUstream_st& stream, std::size_t position) {
  if (stream.finished < position) ++waits;
  return run(stream, position);
}

}  // namespace simulated
