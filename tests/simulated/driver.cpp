// The driver's calls for kernels, which the backend makes before CUDA 12.8.

#include <string_view>

#include "older_runtimes.h"

namespace {

CUresult driver_load(CUlibrary* library, const void* code, CUjit_option* /*jitOptions*/,
                     void** /*jitOptionsValues*/, unsigned numJitOptions,
                     CUlibraryOption* /*libraryOptions*/, void** /*libraryOptionValues*/,
                     unsigned numLibraryOptions) {
  return static_cast<CUresult>(cudaLibraryLoadData(library, code, nullptr, nullptr, numJitOptions,
                                                   nullptr, nullptr, numLibraryOptions));
}

CUresult driver_find(CUkernel* pKernel, CUlibrary library, const char* name) {
  return static_cast<CUresult>(cudaLibraryGetKernel(pKernel, library, name));
}

CUresult driver_launch(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                       unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                       unsigned sharedMemBytes, CUstream hStream, void** kernelParams,
                       void** extra) {
  if (extra != nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  return static_cast<CUresult>(cudaLaunchKernel(f, {gridDimX, gridDimY, gridDimZ},
                                                {blockDimX, blockDimY, blockDimZ}, kernelParams,
                                                sharedMemBytes, hStream));
}

/// The stand-in must have the type that the driver's header gives.
template <class Function>
void* address_as(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** funcPtr,
                                    unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* driverStatus) {
  const std::string_view name = symbol;
  *funcPtr = nullptr;
  if (name == "cuLibraryLoadData") *funcPtr = address_as<decltype(cuLibraryLoadData)>(driver_load);
  if (name == "cuLibraryGetKernel")
    *funcPtr = address_as<decltype(cuLibraryGetKernel)>(driver_find);
  if (name == "cuLaunchKernel") *funcPtr = address_as<decltype(cuLaunchKernel)>(driver_launch);
  if (driverStatus != nullptr) {
    *driverStatus =
        *funcPtr != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}
