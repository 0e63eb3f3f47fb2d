#include "spool/backends/cuda/kernel_calls.h"

#include <cuda.h>

#include "spool/core/error.h"

namespace spool::detail::cuda {

#if CUDART_VERSION >= 12080

CUlib_st* load_kernels(const void* code) {
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, code, nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
  return library;
}

cudaKernel_t kernel_in(CUlib_st* library, const std::string& name) {
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, name.c_str()), "find the kernel " + name);
  return kernel;
}

cudaError_t launch_kernel(cudaKernel_t kernel, dim3 blocks, dim3 threads, void** arguments,
                          cudaStream_t stream) {
  return cudaLaunchKernel(kernel, blocks, threads, arguments, 0, stream);
}

#else

namespace {

/// Asking the runtime for it spares linking the driver, which a machine without a GPU lacks.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream), "reach the driver");
  if (address == nullptr) fail("the driver has no {}: it must be one for CUDA 12 or later", name);
  return reinterpret_cast<Function*>(address);
}

/// The driver and the runtime give their common errors the same numbers.
cudaError_t as_runtime_status(CUresult status) { return static_cast<cudaError_t>(status); }

}  // namespace

CUlib_st* load_kernels(const void* code) {
  static const auto load = driver_function<decltype(cuLibraryLoadData)>("cuLibraryLoadData");
  CUlibrary library = nullptr;
  check(as_runtime_status(load(&library, code, nullptr, nullptr, 0, nullptr, nullptr, 0)),
        "load a kernel");
  return library;
}

cudaKernel_t kernel_in(CUlib_st* library, const std::string& name) {
  static const auto find = driver_function<decltype(cuLibraryGetKernel)>("cuLibraryGetKernel");
  CUkernel kernel = nullptr;
  check(as_runtime_status(find(&kernel, library, name.c_str())), "find the kernel " + name);
  return kernel;
}

// Such a kernel belongs to no device, and runs on that of the stream.
cudaError_t launch_kernel(cudaKernel_t kernel, dim3 blocks, dim3 threads, void** arguments,
                          cudaStream_t stream) {
  static const auto launch = driver_function<decltype(cuLaunchKernel)>("cuLaunchKernel");
  return as_runtime_status(launch(reinterpret_cast<CUfunction>(kernel), blocks.x, blocks.y,
                                  blocks.z, threads.x, threads.y, threads.z, 0, stream, arguments,
                                  nullptr));
}

#endif

}  // namespace spool::detail::cuda
