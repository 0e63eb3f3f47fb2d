// cuBLAS's general product: C = alpha op(A) op(B) + beta C, with op(A) m by k, op(B) k by n, and
// every matrix stored column after column.

#include <cublas_v2.h>

#include <bit>
#include <cstdint>
#include <vector>

#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

struct cublasContext {
  int device = current_device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

namespace {

using std::int64_t;

/// One matrix of each batch item, before `op`.
struct Matrices {
  const void* data;
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t stride;

  int64_t element_size() const { return type == CUDA_R_64F ? 8 : (type == CUDA_R_32F ? 4 : 2); }

  bool reach(int64_t batch) const {
    const int64_t span = (batch - 1) * stride + (columns - 1) * leading + rows;
    return reinterpret_cast<std::uintptr_t>(data) % element_size() == 0 &&
           Locked()->reach(data, span * element_size());
  }

  template <class Visit>
  auto visit(int64_t item, int64_t row, int64_t column, Visit visit) const {
    void* first = const_cast<void*>(data);
    const int64_t n = item * stride + column * leading + row;
    if (type == CUDA_R_64F) return visit(static_cast<double*>(first)[n]);
    if (type == CUDA_R_32F) return visit(static_cast<float*>(first)[n]);
    if (type == CUDA_R_16F) return visit(static_cast<__half*>(first)[n]);
    return visit(static_cast<__nv_bfloat16*>(first)[n]);
  }
  double get(int64_t item, int64_t row, int64_t column) const {
    return visit(item, row, column, [](auto& element) { return static_cast<double>(element); });
  }
  void set(int64_t item, int64_t row, int64_t column, double value) const {
    visit(item, row, column, [&]<class T>(T& element) { element = static_cast<T>(value); });
  }
};

Matrices stored(const void* data, cudaDataType type, cublasOperation_t operation, int64_t rows,
                int64_t columns, int64_t leading, int64_t stride) {
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  return {data, type, rows, columns, leading, stride};
}

/// One item's columns or rows, each contiguous, as the compute type sees them.
std::vector<double> lines_of(const Matrices& x, int64_t item, bool wants_columns,
                             cublasComputeType_t compute) {
  std::vector<double> lines(x.rows * x.columns);
  for (int64_t column = 0; column < x.columns; ++column) {
    for (int64_t row = 0; row < x.rows; ++row) {
      double value = x.get(item, row, column);
      if (compute == CUBLAS_COMPUTE_32F_FAST_TF32)
        value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(float(value)) >> 13 << 13);
      lines[wants_columns ? column * x.rows + row : row * x.columns + column] = value;
    }
  }
  return lines;
}

bool is_supported(cudaDataType a, cudaDataType b, cudaDataType c, cublasComputeType_t compute) {
  if (a != b) return false;
  switch (compute) {
    case CUBLAS_COMPUTE_64F: return a == CUDA_R_64F && c == a;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return a == CUDA_R_32F && c == a;
    case CUBLAS_COMPUTE_32F:
      return (a == CUDA_R_16F || a == CUDA_R_16BF || a == CUDA_R_32F) &&
             (c == a || c == CUDA_R_32F);
    default: return false;
  }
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
  const Matrices a = stored(A, Atype, transa, m, k, lda, strideA);
  const Matrices b = stored(B, Btype, transb, k, n, ldb, strideB);
  const Matrices c = stored(C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC);
  if (m < 0 || n < 0 || k < 0 || batchCount < 0) return CUBLAS_STATUS_INVALID_VALUE;
  for (const Matrices& x : {a, b, c}) {
    if (x.leading < std::max<int64_t>(x.rows, 1) || x.stride < (batchCount > 1 ? 1 : 0))
      return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!is_supported(Atype, Btype, Ctype, computeType)) return CUBLAS_STATUS_NOT_SUPPORTED;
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
  const auto multiply = [=, scale = number_at(alpha), kept = number_at(beta)] {
    if (!a.reach(batchCount) || !b.reach(batchCount) || !c.reach(batchCount))
      return cudaErrorIllegalAddress;
    for (int64_t item = 0; item < batchCount; ++item) {
      const std::vector<double> rows = lines_of(a, item, transa != CUBLAS_OP_N, computeType);
      const std::vector<double> columns = lines_of(b, item, transb == CUBLAS_OP_N, computeType);
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < m; ++i) {
          double sum = 0;
          for (int64_t l = 0; l < k; ++l) sum += rows[i * k + l] * columns[j * k + l];
          c.set(item, i, j, scale * sum + (kept != 0 ? kept * c.get(item, i, j) : 0));
        }
      }
    }
    return cudaSuccess;
  };
  return Locked()->enqueue(handle->stream, multiply) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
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
