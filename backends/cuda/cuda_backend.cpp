#include "spool/backends/cuda/cuda_backend.h"

#include "spool/backends/cuda/device/kernel_arguments.h"
#include "spool/core/backend/run.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

int attribute_of(const Device& device, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device.index()), "describe the device");
  return value;
}

std::int64_t bytes_of(const Tensor& tensor) { return tensor.count() * size_of(tensor.dtype()); }

std::unique_ptr<Backend> make_cuda_backend(const Device& device) {
  return std::make_unique<CudaBackend>(device);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] BackendFactory SPOOL_BACKEND_ENTRY() {
  return make_cuda_backend;
}

CudaBackend::CudaBackend(const Device& device)
    : Backend(device),
      stream_(device, *this),
      architecture_(10 * attribute_of(device, cudaDevAttrComputeCapabilityMajor) +
                    attribute_of(device, cudaDevAttrComputeCapabilityMinor)),
      resident_blocks_(attribute_of(device, cudaDevAttrMultiProcessorCount) *
                       attribute_of(device, cudaDevAttrMaxThreadsPerMultiProcessor) / block_size),
      transfers_(stream_),
      faults_(stream_) {
  set_finds_faults_late();
  set_prefers_fused_calls();
}

// The work in the stream may still use the members' memory, and the libraries' handles must be
// destroyed on their own device.
CudaBackend::~CudaBackend() {
  Destroyer<cudaSetDevice>()(device().index());
  Destroyer<cudaStreamSynchronize>()(stream_.handle());
}

MemoryBlock CudaBackend::allocate(std::int64_t bytes) { return stream_.allocate(bytes); }

void CudaBackend::copy_from_host(const void* source, const Tensor& target) {
  stream_.submit({&target}, [&] { transfers_.upload(source, target.address(), bytes_of(target)); });
}

void CudaBackend::copy_to_host(const Tensor& source, void* target) {
  stream_.submit({&source}, [&] { download({source.address(), target, bytes_of(source)}); });
}

void CudaBackend::synchronize() {
  stream_.submit({}, [&] { download({}); });
}

void CudaBackend::download(const Transfers::Download& copy) {
  FaultRecord record{};
  transfers_.download({{faults_.record(), &record, sizeof record}, copy});
  faults_.raise(record);
}

void CudaBackend::random(const Tensor& state, const Tensor& target) {
  const std::int64_t counters = divide_up(target.count(), 4);
  launch("draw", grid_for(counters), {&state, &target},
         Draw{data_of<Word>(state), target.address(), target.count(), is_floating(target.dtype())});
  copy(*this, counters, {view::select(state, 0, 1), Request::add});
}

}  // namespace spool::detail::cuda
