#pragma once

#include "spool/core/backend/operation.h"

namespace spool::detail {

/// A backend that stands in front of another, and gets each call as an `Operation`. It may look at
/// that, change it, keep it, or `issue` it to the backend below, which may be an interceptor too.
class Interceptor : public Backend {
 public:
  /// Its tensors come from the allocator below, or from `allocator`. Both must outlive it.
  explicit Interceptor(Backend& below) : Interceptor(below, allocator_of(below)) {}
  Interceptor(Backend& below, Allocator& allocator) : Backend(below, allocator) {}

  /// Null for a backend that does its own work.
  static Interceptor* of(Backend& backend) {
    return backend.below_ != nullptr ? static_cast<Interceptor*>(&backend) : nullptr;
  }
  Backend& below() const { return *below_; }

  virtual void handle(const Operation& operation, Inputs inputs, Outputs outputs) = 0;

  MemoryBlock allocate(std::int64_t bytes) final { return below().allocate(bytes); }
  LibraryReport library_report() final { return below().library_report(); }

  // Each of these calls `handle`. A method that is missing here arrives as the calls of its
  // default.
  void copy_from_host(const void* source, const Tensor& target) final;
  void copy_to_host(const Tensor& source, void* target) final;
  void synchronize() final;
  void formula(const FormulaCall& call) final;
  void matmul(const Tensor& a, const Tensor& b, Destination c) final;
  void gather(const Tensor& x, const Indexing& indexing, Destination y) final;
  void scatter_add(const Tensor& x, const Indexing& indexing, Destination y) final;
  void fft(const Tensor& signal, const Tensor& spectrum) final;
  void inverse_fft(const Tensor& spectrum, Destination signal) final;
  void random(const Tensor& state, const Tensor& target) final;
  void unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
              const Tensor& columns) final;
  void fold(const Tensor& columns, const KernelWindow& window, Destination image) final;
  void convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                const ConvolutionOptions& convolution, const Tensor& y) final;
  void convolve_input_grad(const Tensor& dy, const Tensor& weight,
                           const ConvolutionOptions& convolution, Destination dx) final;
  void convolve_weight_grad(const Tensor& dy, const Tensor& x,
                            const ConvolutionOptions& convolution, Destination dweight) final;
  void max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                const Tensor& choice) final;
  void max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                     Destination dx) final;
  void attend(const AttentionCall& attention, const Tensor& y) final;
  void attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                   Destination dkey, Destination dvalue) final;
  void fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Tensor& y) final;
  void fused_attend(const FusedAttentionCall& call) final;
  void fused_attend_grad(const FusedAttentionCall& call, const Tensor& dy, Destination dquery,
                         Destination dkey, Destination dvalue, Destination dbias) final;
  void argsort(const Tensor& x, SortOrder order, const Tensor& positions) final;
  void linear_algebra(MatrixMethod method, List<Operand> inputs, List<Destination> outputs) final;
  void scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& y) final;
  void scatter_argmax(const Tensor& x, const Tensor& index, const Tensor& winners) final;

 private:
  void take(const Operation& operation, List<Operand> inputs, List<Destination> outputs) {
    handle(operation, inputs, outputs);
  }
};

}  // namespace spool::detail
