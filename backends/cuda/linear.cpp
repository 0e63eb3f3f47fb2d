// A linear layer as one product of cuBLASLt, which adds the bias as it stores the result. It reads
// matrices by columns, so it is asked for y' = weight x', with the bias down each column.

#include <cublasLt.h>

#include <array>
#include <map>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cuda {
namespace {

/// cuBLASLt is promised no more than this, so its choice does not depend on where tensors lie.
constexpr std::uint32_t linear_alignment = 16;

/// The distance between the rows of a matrix, or 0 if cuBLASLt cannot take it as it lies.
std::int64_t pitch_of(const Tensor& x) {
  const std::int64_t pitch = x.size(0) == 1 ? x.size(1) : x.strides()[0];
  return x.strides()[1] == 1 && pitch >= x.size(1) && is_aligned(x, linear_alignment) ? pitch : 0;
}

/// cuBLASLt's description of one form of call, and its first choice of an algorithm.
class BiasedProduct {
 public:
  BiasedProduct(CudaBackend& backend, cublasLtHandle_t handle,
                const std::array<Tensor, 3>& matrices)
      : handle_(handle) {
    const DType dtype = matrices[0].dtype();
    const bool takes_tf32 = backend.allows_tf32() && dtype == DType::f32;
    cublasLtMatmulDesc_t product = nullptr;
    check(cublasLtMatmulDescCreate(
              &product, takes_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
          "describe a product");
    product_.reset(product);
    set(CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{CUBLAS_OP_T});
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
    // The heuristic reads only the alignment from it.
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{linear_alignment});
    for (std::size_t n = 0; n < matrices.size(); ++n) {
      const Tensor& x = matrices[n];
      cublasLtMatrixLayout_t layout = nullptr;
      check(
          cublasLtMatrixLayoutCreate(&layout, blas_type(dtype), x.size(1), x.size(0), pitch_of(x)),
          "describe a matrix");
      layouts_[n].reset(layout);
    }
  }

  /// Asks the heuristic. It may succeed and find nothing.
  cublasStatus_t choose(std::uint64_t most_workspace) {
    cublasLtMatmulPreference_t wishes = nullptr;
    check(cublasLtMatmulPreferenceCreate(&wishes), "describe a search");
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(wishes);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof value),
            "describe a search");
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
    // The other schemes add the parts of a long sum in the result's half type.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      wish(name, linear_alignment);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, product_.get(), layouts_[0].get(), layouts_[1].get(), layouts_[2].get(),
        layouts_[2].get(), wishes, 1, &choice_, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return CUBLAS_STATUS_SUCCESS;
    has_algorithm_ =
        status == CUBLAS_STATUS_SUCCESS && count > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
    return status;
  }

  bool has_algorithm() const { return has_algorithm_; }
  std::int64_t workspace_bytes() const { return static_cast<std::int64_t>(choice_.workspaceSize); }

  cublasStatus_t run(const std::array<Tensor, 3>& matrices, const Tensor& bias,
                     const Tensor& workspace, cudaStream_t stream) const {
    const float one = 1;
    const float zero = 0;
    const auto& [weight, x, y] = matrices;
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.address());
    return cublasLtMatmul(handle_, product_.get(), &one, weight.address(), layouts_[0].get(),
                          x.address(), layouts_[1].get(), &zero, y.address(), layouts_[2].get(),
                          y.address(), layouts_[2].get(), &choice_.algo,
                          workspace.defined() ? workspace.address() : nullptr,
                          choice_.workspaceSize, stream);
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const {
    check(cublasLtMatmulDescSetAttribute(product_.get(), name, static_cast<const void*>(&value),
                                         sizeof value),
          "describe a product");
  }

  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  std::array<Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>, 3> layouts_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool has_algorithm_ = false;
};

}  // namespace

/// By dtype, sizes and pitches.
class BiasedProducts {
 public:
  std::map<std::array<std::int64_t, 7>, std::shared_ptr<BiasedProduct>> known;
};

std::string_view CudaBackend::linear_by_blas(const Tensor& x, const Tensor& weight,
                                             const Tensor& bias, const Tensor& y) {
  const DType dtype = y.dtype();
  if (dtype == DType::f64) return "the dtype is f64";
  if (x.dtype() != dtype || weight.dtype() != dtype || bias.dtype() != dtype)
    return "the dtypes differ";
  if (weight.size(0) == 1 || weight.size(1) == 1) return "the weight is one row or one column";
  const std::array<std::int64_t, 7> key = {static_cast<std::int64_t>(dtype),
                                           x.size(0),
                                           x.size(1),
                                           y.size(1),
                                           pitch_of(x),
                                           pitch_of(weight),
                                           pitch_of(y)};
  if (key[4] == 0 || key[5] == 0 || key[6] == 0 || !bias.is_contiguous() ||
      !is_aligned(bias, linear_alignment))
    return "a tensor does not lie by rows from a multiple of 16 bytes";

  if (!biased_products_) biased_products_ = std::make_shared<BiasedProducts>();
  auto& known = biased_products_->known;
  const std::array matrices = {weight, x, y};
  auto found = known.find(key);
  if (found == known.end()) {
    constexpr std::size_t most_kept = 4096;
    if (known.size() >= most_kept)
      std::erase_if(known, [](const auto& entry) { return entry.second.use_count() == 1; });
    stream_.select();
    // A handle of cuBLAS is also one of cuBLASLt.
    auto product = std::make_shared<BiasedProduct>(
        *this, reinterpret_cast<cublasLtHandle_t>(blas()), matrices);
    check(stream_.again_if_full([&] { return product->choose(blas_workspace_bytes()); }),
          "choose an algorithm");
    found = known.emplace(key, std::move(product)).first;
  }
  reserve(found->second);
  const BiasedProduct& product = *found->second;
  if (!product.has_algorithm()) return "cuBLASLt has no algorithm";

  // Each call has its own workspace, so calls may run side by side in a graph.
  const std::int64_t bytes = product.workspace_bytes();
  const Tensor workspace = bytes > 0 ? empty({bytes}, DType::u8) : Tensor();
  stream_.submit({&x, &weight, &bias, &y}, [&] {
    check(stream_.again_if_full(
              [&] { return product.run(matrices, bias, workspace, stream_.handle()); }),
          "multiply matrices and add a bias");
  });
  return "";
}

void CudaBackend::fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                               const Tensor& y) {
  const std::string_view refusal = linear_by_blas(x, weight, bias, y);
  note_use("fused_linear", "cuBLASLt", refusal);
  if (!refusal.empty()) Backend::fused_linear(x, weight, bias, y);
}

}  // namespace spool::detail::cuda
