// The CUDA runtime. What is documented but not simulated gives cudaErrorNotSupported.

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "device.h"
#include "fibers.h"
#include "library.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

namespace {

thread_local cudaError_t last_error = cudaSuccess;

/// Pinned memory, by start, with its size.
auto& pinned() {
  static auto& blocks = *new std::map<const char*, std::size_t, std::greater<>>;
  return blocks;
}

bool is_pinned(const void* start, std::size_t bytes) {
  const auto* first = static_cast<const char*>(start);
  const auto found = pinned().lower_bound(first);
  return found != pinned().end() && first - found->first + bytes <= found->second;
}

/// CUDA_VISIBLE_DEVICES hides the second device if it names only one.
int device_count() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && std::strchr(visible, ',') == nullptr ? 1 : 2;
}

int architecture() {
  const char* chosen = std::getenv("SIMULATED_ARCHITECTURE");
  return chosen != nullptr ? std::stoi(chosen) : 90;
}

/// A kernel can touch only the allocations that its argument points into. False if that points
/// into the host's memory too.
bool open_pointers(Memory& memory, const std::vector<void*>& words) {
  for (void* word : words) {
    const auto address = reinterpret_cast<std::uintptr_t>(word);
    // Two small 32-bit numbers can spell an address in AddressSanitizer's heap.
    const bool is_small_pair = static_cast<std::uint32_t>(address) < 1U << 24;
    if (memory.open(word) || address >> 44 == 0 || address >> 47 != 0 || is_small_pair) continue;
    unsigned char is_resident = 0;
    if (mincore(static_cast<char*>(word) - address % 4096, 1, &is_resident) == 0 &&
        (is_resident & 1) != 0)
      return false;
  }
  return true;
}

bool can_launch(dim3 grid, dim3 block, const Kernel& kernel) {
  const unsigned long threads = 1UL * block.x * block.y * block.z;
  return threads >= 1 && threads <= 1024 && block.z <= 64 && grid.x >= 1 && grid.x < 1U << 31 &&
         grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535 &&
         kernel.argument_size <= 4096;  // more needs CUDA 12.1 and its driver
}

std::pair<const char*, const char*> words_for(cudaError_t error) {
#define WORDS(name, text)         \
  case name: return { #name, text \
    }
  switch (error) {
    WORDS(cudaErrorInvalidValue, "invalid argument");
    WORDS(cudaErrorMemoryAllocation, "out of memory");
    WORDS(cudaErrorInvalidConfiguration, "invalid configuration argument");
    WORDS(cudaErrorInvalidDevice, "invalid device ordinal");
    WORDS(cudaErrorInvalidKernelImage, "device kernel image is invalid");
    WORDS(cudaErrorInvalidResourceHandle, "invalid resource handle");
    WORDS(cudaErrorSymbolNotFound, "named symbol not found");
    WORDS(cudaErrorIllegalAddress, "an illegal memory access was encountered");
    WORDS(cudaErrorIllegalInstruction,
          "a misaligned access, an overflow or an index past an array");
    WORDS(cudaErrorLaunchTimeout, "threads wait at a barrier that others never reach");
    WORDS(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing");
    WORDS(cudaErrorStreamCaptureInvalidated,
          "operation failed due to a previous error during capture");
    WORDS(cudaErrorIllegalState, "the operation cannot be performed in the present state");
    WORDS(cudaErrorNotSupported, "that is not simulated");
    default: return {"cudaErrorUnknown", "unknown error"};
  }
}

}  // namespace

cudaError_t simulated::noted(cudaError_t status) {
  if (status != cudaSuccess) last_error = status;
  return status;
}

const char* cudaGetErrorName(cudaError_t error) { return words_for(error).first; }
const char* cudaGetErrorString(cudaError_t error) { return words_for(error).second; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count()) return noted(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

// It is a small device, so that small tensors take the paths that are meant to fill one.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  if (device < 0 || device >= device_count()) return noted(cudaErrorInvalidDevice);
  switch (attr) {
    case cudaDevAttrComputeCapabilityMajor: *value = architecture() / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = architecture() % 10; break;
    case cudaDevAttrMultiProcessorCount: *value = does_work() ? 2 : 132; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *value = 2048; break;
    default: return noted(cudaErrorNotSupported);
  }
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, std::size_t size) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  *devPtr = Locked()->memory.allocate(size);
  return noted(*devPtr != nullptr ? cudaSuccess : cudaErrorMemoryAllocation);
}

// It only "may" wait, so work that is still queued on the memory then fails.
cudaError_t cudaFree(void* devPtr) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const Locked device;
  if (devPtr == nullptr) return cudaSuccess;
  return noted(device->memory.free(devPtr) ? device->failure : cudaErrorInvalidValue);
}

cudaError_t cudaMallocHost(void** ptr, std::size_t size) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const Locked device;
  *ptr = std::memset(new char[size], garbage, size);
  pinned()[static_cast<char*>(*ptr)] = size;
  return cudaSuccess;
}

// It is not documented to wait, so a copy that is still queued then fails.
cudaError_t cudaFreeHost(void* ptr) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const Locked device;
  if (pinned().erase(static_cast<char*>(ptr)) == 0) return noted(cudaErrorInvalidValue);
  delete[] static_cast<char*>(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Locked device;
  if (kind == cudaMemcpyDeviceToDevice) {
    return noted(device->enqueue(stream, [=] {
      if (!Locked()->reach(src, count) || !Locked()->reach(dst, count))
        return cudaErrorIllegalAddress;
      std::memcpy(dst, src, count);
      return cudaSuccess;
    }));
  }
  // A graph would use the host's memory again at each launch.
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const void* on_host = kind == cudaMemcpyHostToDevice ? src : dst;
  const void* on_device = kind == cudaMemcpyHostToDevice ? dst : src;
  if ((kind != cudaMemcpyHostToDevice && kind != cudaMemcpyDeviceToHost) ||
      !is_pinned(on_host, count))
    return noted(cudaErrorNotSupported);
  if (!device->memory.holds(on_device, count)) return noted(cudaErrorInvalidValue);
  if (!does_work() && kind == cudaMemcpyDeviceToHost) std::memset(dst, 0, count);
  return noted(device->enqueue(stream, [=] {
    if (!is_pinned(on_host, count) || !Locked()->reach(on_device, count))
      return cudaErrorIllegalAddress;
    std::memcpy(dst, src, count);
    return cudaSuccess;
  }));
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  return noted(Locked()->enqueue(stream, [=] {
    if (!Locked()->reach(devPtr, count)) return cudaErrorIllegalAddress;
    std::memset(devPtr, value, count);
    return cudaSuccess;
  }));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  *pStream = &Locked()->streams.emplace_back();
  (*pStream)->device = current_device;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Locked device;
  return noted(std::exchange(stream->is_destroyed, true) ? cudaErrorInvalidResourceHandle
                                                         : cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const Locked device;
  return noted(device->wait(*stream, stream->submitted()));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  return noted(Locked()->enqueue(stream, [mark = *event] {
    return mark.stream != nullptr ? Locked()->run(*mark.stream, mark.position) : cudaSuccess;
  }));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{.device = current_device};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const Locked device;
  if (stream->is_destroyed || stream->device != event->device)
    return noted(cudaErrorInvalidResourceHandle);
  *event = {event->device, stream, stream->submitted()};
  return noted(device->failure);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const Locked device;
  const bool is_pending = event->stream != nullptr && event->stream->finished < event->position;
  return is_pending && device->failure == cudaSuccess ? cudaErrorNotReady : noted(device->failure);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  if (event->stream == nullptr) return cudaSuccess;
  return noted(Locked()->wait(*event->stream, event->position));
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned /*numJitOptions*/, cudaLibraryOption*, void**,
                                unsigned /*numLibraryOptions*/) {
  if (breaks_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  static char no_code = 0;
  *library = static_cast<cudaLibrary_t>(does_work() ? load_library(code) : &no_code);
  return noted(*library != nullptr ? cudaSuccess : cudaErrorInvalidKernelImage);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name) {
  static Kernel idle{nullptr, [](void* /*argument*/) {}, sizeof(void*), nullptr, nullptr};
  *pKernel = static_cast<cudaKernel_t>(
      does_work() ? dlsym(library, ("simulated_" + std::string(name)).c_str()) : &idle);
  return noted(*pKernel != nullptr ? cudaSuccess : cudaErrorSymbolNotFound);
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             std::size_t sharedMem, cudaStream_t stream) {
  const auto& kernel = *static_cast<const Kernel*>(func);
  if (!can_launch(gridDim, blockDim, kernel)) return noted(cudaErrorInvalidConfiguration);
  if (sharedMem != 0) return noted(cudaErrorNotSupported);
  std::vector<void*> words((kernel.argument_size + sizeof(void*) - 1) / sizeof(void*));
  std::memcpy(static_cast<void*>(words.data()), args[0], kernel.argument_size);
  kernel.clear_padding(static_cast<void*>(words.data()));  // it could pass for a pointer
  return noted(Locked()->enqueue(stream, [=, &kernel] {
    if (!open_pointers(Locked()->memory, words)) return cudaErrorIllegalAddress;
    return run_grid(kernel, gridDim, blockDim, static_cast<const void*>(words.data()));
  }));
}
