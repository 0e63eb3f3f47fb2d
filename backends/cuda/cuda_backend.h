#pragma once

#include <set>

#include "spool/backends/cuda/faults.h"
#include "spool/backends/cuda/kernels.h"
#include "spool/backends/cuda/transfers.h"

namespace spool::detail::cuda {

class BiasedProducts;
class Dnn;
class FftPlans;

cudaDataType blas_type(DType dtype);

/// Each group of methods is defined in the file of its name. Calls queue work, and seldom wait for
/// it.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Device& device);
  ~CudaBackend() override;

  MemoryBlock allocate(std::int64_t bytes) override;
  void copy_from_host(const void* source, const Tensor& target) override;
  void copy_to_host(const Tensor& source, void* target) override;
  void synchronize() override;

  void formula(const FormulaCall& call) override;
  void matmul(const Tensor& a, const Tensor& b, Destination c) override;
  void fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Tensor& y) override;
  void convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                const ConvolutionOptions& convolution, const Tensor& y) override;
  void convolve_input_grad(const Tensor& dy, const Tensor& weight,
                           const ConvolutionOptions& convolution, Destination dx) override;
  void convolve_weight_grad(const Tensor& dy, const Tensor& x,
                            const ConvolutionOptions& convolution, Destination dweight) override;
  void fused_attend(const FusedAttentionCall& call) override;
  void fused_attend_grad(const FusedAttentionCall& call, const Tensor& dy, Destination dquery,
                         Destination dkey, Destination dvalue, Destination dbias) override;
  LibraryReport library_report() override;

  void gather(const Tensor& x, const Indexing& indexing, Destination y) override;
  void scatter_add(const Tensor& x, const Indexing& indexing, Destination y) override;
  void fft(const Tensor& signal, const Tensor& spectrum) override;
  void inverse_fft(const Tensor& spectrum, Destination signal) override;
  void linear_algebra(MatrixMethod method, List<Operand> inputs,
                      List<Destination> outputs) override;
  void random(const Tensor& state, const Tensor& target) override;

  void unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
              const Tensor& columns) override;
  void fold(const Tensor& columns, const KernelWindow& window, Destination image) override;
  void max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                const Tensor& choice) override;
  void max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                     Destination dx) override;

  std::unique_ptr<Routine> prepare(const Plan& plan) override;

  /// Keeps something that a call needs for as long as any graph that is being made of the call.
  void reserve(std::shared_ptr<const void> resource) const {
    if (reserved_ != nullptr) reserved_->insert(std::move(resource));
  }

  /// How many blocks the device runs at once.
  std::int64_t resident_blocks() const { return resident_blocks_; }

  /// Runs a kernel of device/kernels.cu, whose arguments point into these tensors.
  template <class Arguments>
  void launch(const std::string& kernel, const Grid& grid, List<const Tensor*> tensors,
              const Arguments& arguments) const {
    stream_.submit(tensors, [&] { stream_.launch(built_kernel(kernel), grid, arguments); });
  }

 private:
  friend class Factorizer;
  friend class GraphRoutine;

  void download(const Transfers::Download& copy);
  cublasHandle_t blas();
  /// As NVIDIA recommends.
  std::size_t blas_workspace_bytes() const { return architecture_ >= 90 ? 32 << 20 : 4 << 20; }
  /// Returns why the default form must run instead, or nothing.
  std::string_view linear_by_blas(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                  const Tensor& y);
  Dnn& dnn();
  /// Counts a call that `library` did, or else that its default form did because of `refusal`.
  void note_use(std::string_view method, std::string_view library, std::string_view refusal);
  FftPlans& fft_plans();
  Tensor checked_index(const Tensor& index, std::int64_t size);

  Stream stream_;
  int architecture_;
  std::int64_t resident_blocks_;
  Transfers transfers_;
  Faults faults_;
  Owned<cublasHandle_t, destroy_between_captures> blas_;  // made on first use
  Owned<void*, cudaFree> blas_workspace_;
  cudaStream_t blas_stream_ = nullptr;
  Owned<cusolverDnHandle_t, destroy_solver_between_captures> solver_;  // made on first use
  std::shared_ptr<BiasedProducts> biased_products_;
  std::shared_ptr<Dnn> dnn_;
  std::vector<LibraryUse> uses_;
  std::shared_ptr<FftPlans> fft_plans_;
  std::weak_ptr<Allocator> graph_pool_;
  std::set<std::shared_ptr<const void>>* reserved_ = nullptr;
};

}  // namespace spool::detail::cuda
