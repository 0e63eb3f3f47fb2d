#include "spool/backends/cuda/status.h"

#include "spool/core/error.h"

namespace spool::detail::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the program's own CUDA code does not find it
  fail("CUDA cannot {}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
}

bool succeeded(cudaError_t status, cudaError_t expected, std::string_view action) {
  if (status == expected) {
    cudaGetLastError();
    return false;
  }
  check(status, action);
  return true;
}

void check(cublasStatus_t status, std::string_view action) {
  if (is_out_of_memory(status)) fail("cuBLAS cannot {}: out of memory", action);
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS cannot {}: {}", action, cublasGetStatusString(status));
}

void check(cufftResult status, std::string_view action) {
  if (is_out_of_memory(status)) fail("cuFFT cannot {}: out of memory", action);
  if (status != CUFFT_SUCCESS) fail("cuFFT cannot {}: status {}", action, static_cast<int>(status));
}

void check(cusolverStatus_t status, std::string_view action) {
  if (is_out_of_memory(status)) fail("cuSOLVER cannot {}: out of memory", action);
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail("cuSOLVER cannot {}: status {}", action, static_cast<int>(status));
}

void check(nvrtcResult status, std::string_view action) {
  if (status != NVRTC_SUCCESS) fail("NVRTC cannot {}: {}", action, nvrtcGetErrorString(status));
}

}  // namespace spool::detail::cuda
