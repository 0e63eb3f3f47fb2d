// cuBLASLt's product with a bias in its epilogue. Each rule is one of cublasLt.h.

#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "blas_product.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

namespace {

struct LtProduct {
  cublasComputeType_t compute;
  std::int32_t transa = CUBLAS_OP_N;
  std::int32_t transb = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct LtSearch {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments = {256, 256, 256, 256};
};

/// The heuristic's answer needs all that the search allowed it to assume.
struct LtAlgorithm {
  std::array<std::uint32_t, 5> alignments;  // of A, B, C, D and the bias
  std::uint64_t workspace_bytes;
};
static_assert(sizeof(LtAlgorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class T, class Handle>
T& behind(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class T>
cublasStatus_t set_field(T& field, const void* value, std::size_t bytes) {
  if (bytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

std::uint32_t alignment_of(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 256;
  return static_cast<std::uint32_t>(bits & -bits);
}

/// The product without its addresses, if the descriptors fit each other.
cublasStatus_t describe_product(cublasLtMatmulDesc_t computeDesc,
                                const std::array<cublasLtMatrixLayout_t, 4>& layouts,
                                BlasProduct& product) {
  const auto& how = behind<LtProduct>(computeDesc);
  const auto& c = behind<Matrices>(layouts[2]);
  const auto& d = behind<Matrices>(layouts[3]);
  product = {behind<Matrices>(layouts[0]), behind<Matrices>(layouts[1]), d,
             how.transa != CUBLAS_OP_N,    how.transb != CUBLAS_OP_N,    how.compute};
  if (c.type != d.type || c.rows != d.rows || c.columns != d.columns)
    return CUBLAS_STATUS_INVALID_VALUE;
  const bool has_bias = how.epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (!has_bias || how.compute == CUBLAS_COMPUTE_64F) return CUBLAS_STATUS_NOT_SUPPORTED;
  return product.status();
}

}  // namespace

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  if (scaleType != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  *matmulDesc = reinterpret_cast<cublasLtMatmulDesc_t>(new LtProduct{computeType});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  delete &behind<LtProduct>(matmulDesc);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto& product = behind<LtProduct>(matmulDesc);
  switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set_field(product.transa, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set_field(product.transb, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set_field(product.epilogue, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set_field(product.bias, buf, sizeInBytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  *matLayout = reinterpret_cast<cublasLtMatrixLayout_t>(new Matrices{
      nullptr, type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(cols), ld, 0});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  delete &behind<Matrices>(matLayout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  *pref = reinterpret_cast<cublasLtMatmulPreference_t>(new LtSearch);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  delete &behind<LtSearch>(pref);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto& search = behind<LtSearch>(pref);
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return set_field(search.workspace_bytes, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return set_field(search.schemes, buf, sizeInBytes);
  const std::size_t matrix = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return matrix < search.alignments.size() ? set_field(search.alignments[matrix], buf, sizeInBytes)
                                           : CUBLAS_STATUS_NOT_SUPPORTED;
}

// The real heuristic may have no answer. This one has none for 13 terms.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc,
    cublasLtMatrixLayout_t Ddesc, cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  *returnAlgoCount = 0;
  if (requestedAlgoCount <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  BlasProduct product{};
  if (const cublasStatus_t status =
          describe_product(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc}, product))
    return status;
  if (product.terms() == 13) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto& search = behind<LtSearch>(preference);
  const auto& [a, b, c, d] = search.alignments;
  const LtAlgorithm algorithm = {{a, b, c, d, alignment_of(behind<LtProduct>(operationDesc).bias)},
                                 std::min<std::uint64_t>(search.workspace_bytes, 1024)};
  cublasLtMatmulHeuristicResult_t& result = heuristicResultsArray[0] = {};
  std::memcpy(&result.algo, &algorithm, sizeof algorithm);
  result.workspaceSize = algorithm.workspace_bytes;
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  BlasProduct product{};
  if (const cublasStatus_t status =
          describe_product(computeDesc, {Adesc, Bdesc, Cdesc, Ddesc}, product))
    return status;
  if (algo == nullptr || C != D) return CUBLAS_STATUS_NOT_SUPPORTED;
  LtAlgorithm algorithm{};
  std::memcpy(&algorithm, algo, sizeof algorithm);
  product.bias = behind<LtProduct>(computeDesc).bias;
  const std::array<const void*, 5> addresses = {A, B, C, D, product.bias};
  for (std::size_t n = 0; n < addresses.size(); ++n) {
    if (alignment_of(addresses[n]) < algorithm.alignments[n]) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (workspaceSizeInBytes < algorithm.workspace_bytes || alignment_of(workspace) < 256)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (behind<cublasContext>(lightHandle).device != current_device ||
      (workspaceSizeInBytes > 0 && !Locked()->memory.holds(workspace, workspaceSizeInBytes)))
    return CUBLAS_STATUS_EXECUTION_FAILED;
  product.a.data = A;
  product.b.data = B;
  product.c.data = D;
  product.alpha = *static_cast<const float*>(alpha);
  product.beta = *static_cast<const float*>(beta);
  return product.enqueue(stream);
}
