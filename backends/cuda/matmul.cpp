// cuBLAS reads matrices by columns, so it takes one that lies by rows for its transpose. To get
// c = a b by rows, it is asked for c' = b' a'.

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

/// Whether rows are contiguous and do not overlap.
bool lies_by_rows(const Tensor& x) {
  return (x.size(2) == 1 || x.strides()[2] == 1) && (x.size(1) == 1 || x.strides()[1] >= x.size(2));
}

Shape as_batch(const Shape& shape) { return {shape.before(-2).count(), shape[-2], shape[-1]}; }

/// `x` as [batch, rows, columns], if cuBLAS can take it as it lies.
std::optional<Tensor> try_batch(const Tensor& x, DType dtype) {
  std::optional<Tensor> batch = view::try_reshape(x, as_batch(x.shape()));
  const bool fits = batch && x.dtype() == dtype && batch->strides()[0] >= 0 &&
                    (lies_by_rows(*batch) || lies_by_rows(view::transpose(*batch)));
  return fits ? batch : std::nullopt;
}

/// Whether a batch is one matrix many times. cuBLAS forbids its stride of 0.
bool is_repeated(const Tensor& batch) { return batch.size(0) > 1 && batch.strides()[0] == 0; }

/// A repeated matrix is copied for each item if that takes at most `room` elements, so that one
/// launch serves the batch. A larger one gets a product for each item.
Tensor batch_of(Backend& backend, const Tensor& x, DType dtype, std::int64_t room) {
  std::optional<Tensor> batch = try_batch(x, dtype);
  if (batch && (!is_repeated(*batch) || x.count() > room)) return *std::move(batch);
  return view::reshape(packed(backend, x, dtype), as_batch(x.shape()));
}

/// The transposes of a batch, as cuBLAS is told about them.
struct Transposes {
  explicit Transposes(const Tensor& x)
      : data(x.address()),
        type(blas_type(x.dtype())),
        operation(lies_by_rows(x) ? CUBLAS_OP_N : CUBLAS_OP_T),
        stride(x.strides()[0]) {
    const int outer = lies_by_rows(x) ? 1 : 2;
    leading = x.size(outer) == 1 ? x.size(3 - outer) : x.strides()[outer];
  }

  void* data;
  cudaDataType type;
  cublasOperation_t operation;
  std::int64_t stride;
  std::int64_t leading;
};

template <class Real>
void multiply(const Stream& stream, cublasHandle_t blas, const Tensor& a, const Tensor& b,
              Destination c, cublasComputeType_t compute) {
  const Tensor& target = c.tensor();
  if (!lies_by_rows(target)) {
    return multiply<Real>(stream, blas, view::transpose(b), view::transpose(a),
                          c.with(view::transpose(target)), compute);
  }
  if (is_repeated(a) || is_repeated(b)) {
    for (std::int64_t n = 0; n < target.size(0); ++n) {
      const auto item = [&](const Tensor& x) { return view::slice(x, 0, n, 1); };
      multiply<Real>(stream, blas, item(a), item(b), c.with(item(target)), compute);
    }
    return;
  }
  const Transposes left(b), right(a), result(target);
  const Real alpha = 1;
  const Real beta = c.request() == Request::add ? 1 : 0;
  const std::int64_t m = target.size(2), n = target.size(1), k = a.size(2);
  const auto launch = [&] {
    return target.size(0) == 1
               ? cublasGemmEx_64(blas, left.operation, right.operation, m, n, k, &alpha, left.data,
                                 left.type, left.leading, right.data, right.type, right.leading,
                                 &beta, result.data, result.type, result.leading, compute,
                                 CUBLAS_GEMM_DEFAULT)
               : cublasGemmStridedBatchedEx_64(
                     blas, left.operation, right.operation, m, n, k, &alpha, left.data, left.type,
                     left.leading, left.stride, right.data, right.type, right.leading, right.stride,
                     &beta, result.data, result.type, result.leading, result.stride, target.size(0),
                     compute, CUBLAS_GEMM_DEFAULT);
  };
  check(stream.again_if_full(launch), "multiply matrices");
}

}  // namespace

cudaDataType blas_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

// With a workspace of ours, cuBLAS allocates nothing in a graph, and has the same room there as
// outside.
cublasHandle_t CudaBackend::blas() {
  const std::size_t workspace_bytes = blas_workspace_bytes();
  if (!blas_) {
    void* memory = nullptr;
    check(with_room(allocator_of(*this), [&] { return cudaMalloc(&memory, workspace_bytes); }),
          "allocate a workspace for cuBLAS");
    blas_workspace_.reset(memory);
    cublasHandle_t handle = nullptr;
    check(with_room(allocator_of(*this), [&] { return cublasCreate(&handle); }), "start");
    decltype(blas_) owner(handle);
    // Else it may add the parts of a long sum in a half type.
    check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
          "keep its sums in f32");
    blas_ = std::move(owner);
  }
  if (blas_stream_ != stream_.handle()) {
    check(cublasSetStream(blas_.get(), stream_.handle()), "take a stream");
    check(cublasSetWorkspace(blas_.get(), blas_workspace_.get(), workspace_bytes),
          "take a workspace");
    blas_stream_ = stream_.handle();
  }
  return blas_.get();
}

void CudaBackend::matmul(const Tensor& a, const Tensor& b, Destination c) {
  // Both factors have one dtype, and the result has that or the one in which it is computed.
  const Tensor& target = c.tensor();
  const DType wide = compute_dtype(target.dtype());
  const bool stays_half = is_half(a.dtype()) && a.dtype() == b.dtype() && wide == DType::f32;
  const DType dtype = stays_half ? a.dtype() : wide;
  const Tensor lhs = batch_of(*this, a, dtype, b.count() + target.count());
  const Tensor rhs = batch_of(*this, b, dtype, a.count() + target.count());

  const auto multiply_into = [&](Destination result) {
    stream_.submit({&lhs, &rhs, &result.tensor()}, [&] {
      if (wide == DType::f64)
        return multiply<double>(stream_, blas(), lhs, rhs, result, CUBLAS_COMPUTE_64F);
      const bool takes_tf32 = allows_tf32() && dtype == DType::f32;
      multiply<float>(stream_, blas(), lhs, rhs, result,
                      takes_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
    });
  };
  if (const auto batch = try_batch(target, target.dtype() == dtype ? dtype : wide))
    return multiply_into(c.with(*batch));
  const Tensor staged = empty(as_batch(target.shape()), wide);
  multiply_into(staged);
  copy(*this, view::reshape(staged, target.shape()), c);
}

}  // namespace spool::detail::cuda
