#include "blas_product.h"

#include <bit>
#include <vector>

namespace simulated {
namespace {

using std::int64_t;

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

cublasStatus_t BlasProduct::status() const {
  if (c.rows < 0 || c.columns < 0 || terms() < 0 || batch < 0 ||
      (transposes_a ? a.columns : a.rows) != c.rows ||
      (transposes_b ? b.rows : b.columns) != c.columns ||
      (transposes_b ? b.columns : b.rows) != terms())
    return CUBLAS_STATUS_INVALID_VALUE;
  for (const Matrices& x : {a, b, c}) {
    if (x.leading < std::max<int64_t>(x.rows, 1) || x.stride < (batch > 1 ? 1 : 0))
      return CUBLAS_STATUS_INVALID_VALUE;
  }
  return is_supported(a.type, b.type, c.type, compute) ? CUBLAS_STATUS_SUCCESS
                                                       : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t BlasProduct::enqueue(cudaStream_t stream) const {
  if (!library_has_room()) return CUBLAS_STATUS_ALLOC_FAILED;
  const cudaError_t status = Locked()->enqueue(stream, [*this] { return compute_now(); });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cudaError_t BlasProduct::compute_now() const {
  const Matrices biases = {bias, c.type, c.rows, 1, c.rows, 0};
  if (!a.reach(batch) || !b.reach(batch) || !c.reach(batch) ||
      (bias != nullptr && !biases.reach(1)))
    return cudaErrorIllegalAddress;
  const int64_t k = terms();
  for (int64_t item = 0; item < batch; ++item) {
    const std::vector<double> rows = lines_of(a, item, transposes_a, compute);
    const std::vector<double> columns = lines_of(b, item, !transposes_b, compute);
    for (int64_t j = 0; j < c.columns; ++j) {
      for (int64_t i = 0; i < c.rows; ++i) {
        double sum = 0;
        for (int64_t l = 0; l < k; ++l) sum += rows[i * k + l] * columns[j * k + l];
        c.set(item, i, j,
              alpha * sum + (beta != 0 ? beta * c.get(item, i, j) : 0) +
                  (bias != nullptr ? biases.get(0, i, 0) : 0));
      }
    }
  }
  return cudaSuccess;
}

}  // namespace simulated
