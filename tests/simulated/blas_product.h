#pragma once

// The general product of cuBLAS and cuBLASLt: C = alpha op(A) op(B) + beta C + bias, with op(A) m
// by k, op(B) k by n, and every matrix stored column after column.

#include <cublas_v2.h>

#include <array>
#include <cstdint>

#include "device.h"

struct cublasContext {
  int device = simulated::current_device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

namespace simulated {

/// One matrix of each batch item, before `op`.
struct Matrices {
  const void* data;
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t stride;

  std::int64_t element_size() const {
    return type == CUDA_R_64F ? 8 : (type == CUDA_R_32F ? 4 : 2);
  }

  bool reach(std::int64_t batch) const {
    const std::int64_t span = (batch - 1) * stride + (columns - 1) * leading + rows;
    return reinterpret_cast<std::uintptr_t>(data) % element_size() == 0 &&
           Locked()->reach(data, span * element_size());
  }

  template <class Visit>
  auto visit(std::int64_t item, std::int64_t row, std::int64_t column, Visit visit) const {
    void* first = const_cast<void*>(data);
    const std::int64_t n = item * stride + column * leading + row;
    if (type == CUDA_R_64F) return visit(static_cast<double*>(first)[n]);
    if (type == CUDA_R_32F) return visit(static_cast<float*>(first)[n]);
    if (type == CUDA_R_16F) return visit(static_cast<__half*>(first)[n]);
    return visit(static_cast<__nv_bfloat16*>(first)[n]);
  }
  double get(std::int64_t item, std::int64_t row, std::int64_t column) const {
    return visit(item, row, column, [](auto& element) { return static_cast<double>(element); });
  }
  void set(std::int64_t item, std::int64_t row, std::int64_t column, double value) const {
    visit(item, row, column, [&]<class T>(T& element) { element = static_cast<T>(value); });
  }
};

struct BlasProduct {
  Matrices a, b, c;
  bool transposes_a;
  bool transposes_b;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  std::int64_t batch = 1;
  double alpha = 1;
  double beta = 0;
  const void* bias = nullptr;  // one for each row of C, of its type

  std::int64_t terms() const { return transposes_a ? a.rows : a.columns; }
  /// What the library says to these sizes and types.
  cublasStatus_t status() const;
  /// It needs room on the device, as a library does that has yet to load its kernel.
  cublasStatus_t enqueue(cudaStream_t stream) const;
  cudaError_t compute_now() const;
};

}  // namespace simulated
