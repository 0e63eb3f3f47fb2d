#include <algorithm>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/dnn.h"

namespace spool::detail::cuda {
namespace {

/// CUDA's own versions, in which 12080 stands for 12.8.
std::string dotted(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

template <class GetProperty>
std::string version_of(std::string_view library, const GetProperty& get) {
  std::string text(library);
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int number = 0;
    check(get(part, &number), "give its version");
    text += fmt::format("{}{}", part == MAJOR_VERSION ? ' ' : '.', number);
  }
  return text;
}

}  // namespace

void CudaBackend::note_use(std::string_view method, std::string_view library,
                           std::string_view refusal) {
  auto found = std::ranges::find_if(
      uses_, [&](const LibraryUse& use) { return use.method == method && use.reason == refusal; });
  if (found == uses_.end()) {
    found = uses_.insert(found, {std::string(method), std::string(refusal.empty() ? library : ""),
                                 std::string(refusal)});
  }
  ++found->calls;
}

LibraryReport CudaBackend::library_report() {
  cudaDeviceProp properties{};
  int driver = 0;
  int runtime = 0;
  check(cudaGetDeviceProperties(&properties, device().index()), "describe the device");
  check(cudaDriverGetVersion(&driver), "give its version");
  check(cudaRuntimeGetVersion(&runtime), "give its version");
  const std::string& absence = dnn().absence();
  return {{fmt::format("{}, sm_{}, {} MiB", std::string_view(properties.name), architecture_,
                       properties.totalGlobalMem >> 20),
           fmt::format("CUDA {}, built with {}, on a driver for {}", dotted(runtime),
                       dotted(CUDART_VERSION), dotted(driver)),
           "NVRTC " + nvrtc_version(), version_of("cuBLAS", cublasGetProperty),
           version_of("cuFFT", cufftGetProperty), version_of("cuSOLVER", cusolverGetProperty),
           absence.empty() ? "cuDNN " + dnn().library().description() : absence},
          uses_};
}

}  // namespace spool::detail::cuda
