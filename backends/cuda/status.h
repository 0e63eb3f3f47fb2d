#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cufft.h>
#include <cusolverDn.h>
#include <nvrtc.h>

#include <memory>
#include <string_view>
#include <type_traits>

#if CUDART_VERSION < 12010
using cudaKernel_t = struct CUkern_st*;
#endif

namespace spool::detail::cuda {

/// Each throws an `Error` unless the status is success. `action` follows "cannot".
void check(cudaError_t status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);
void check(cufftResult status, std::string_view action);
void check(cusolverStatus_t status, std::string_view action);
void check(nvrtcResult status, std::string_view action);

inline bool is_out_of_memory(cudaError_t status) { return status == cudaErrorMemoryAllocation; }
inline bool is_out_of_memory(cublasStatus_t status) { return status == CUBLAS_STATUS_ALLOC_FAILED; }
inline bool is_out_of_memory(cufftResult status) { return status == CUFFT_ALLOC_FAILED; }
inline bool is_out_of_memory(cusolverStatus_t status) {
  return status == CUSOLVER_STATUS_ALLOC_FAILED;
}

/// False for the status `expected`. Any other failure throws.
bool succeeded(cudaError_t status, cudaError_t expected, std::string_view action);

/// A destructor cannot throw, and need not: giving a handle back fails only at exit, or on a broken
/// device, whose next call says so.
template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    static_cast<void>(Destroy(handle));
  }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace spool::detail::cuda
