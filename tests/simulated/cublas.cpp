// cuBLAS's handle, and its general product.

#include "blas_product.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

namespace {

using std::int64_t;

Matrices stored(const void* data, cudaDataType type, cublasOperation_t operation, int64_t rows,
                int64_t columns, int64_t leading, int64_t stride) {
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  return {data, type, rows, columns, leading, stride};
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_INVALID_VALUE) return "an unsupported value or parameter was passed";
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "the requested functionality is not supported";
  return "the function failed to launch on the GPU";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (breaks_capture()) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!library_has_room()) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

// A handle's device must be the current one in every call.
cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (handle->device != current_device) Locked()->failure = cudaErrorInvalidResourceHandle;
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

// It also goes back to the default workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  *handle = {handle->device, streamId};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t workspaceSizeInBytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  *handle = {handle->device, handle->stream, workspace, workspaceSizeInBytes};
  return CUBLAS_STATUS_SUCCESS;
}

// Sums are exact here in any mode.
cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  const bool is_default = (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == 0;
  return is_default ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* A, cudaDataType Atype, int64_t lda, long long strideA,
    const void* B, cudaDataType Btype, int64_t ldb, long long strideB, const void* beta, void* C,
    cudaDataType Ctype, int64_t ldc, long long strideC, int64_t batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t /*algo*/) {
  BlasProduct product = {stored(A, Atype, transa, m, k, lda, strideA),
                         stored(B, Btype, transb, k, n, ldb, strideB),
                         stored(C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC),
                         transa != CUBLAS_OP_N,
                         transb != CUBLAS_OP_N,
                         computeType,
                         batchCount};
  if (const cublasStatus_t status = product.status()) return status;
  if (handle->device != current_device) return CUBLAS_STATUS_EXECUTION_FAILED;
  // Without a workspace of the caller's it would allocate.
  if (handle->workspace == nullptr
          ? breaks_capture()
          : !Locked()->memory.holds(handle->workspace, handle->workspace_bytes))
    return CUBLAS_STATUS_EXECUTION_FAILED;

  // The two numbers have the compute type, and are read from the host during the call.
  const auto number_at = [&](const void* number) {
    return computeType == CUBLAS_COMPUTE_64F ? *static_cast<const double*>(number)
                                             : *static_cast<const float*>(number);
  };
  product.alpha = number_at(alpha);
  product.beta = number_at(beta);
  return product.enqueue(handle->stream);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                               const void* alpha, const void* A, cudaDataType Atype, int64_t lda,
                               const void* B, cudaDataType Btype, int64_t ldb, const void* beta,
                               void* C, cudaDataType Ctype, int64_t ldc,
                               cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                       Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}
