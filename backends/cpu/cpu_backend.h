#pragma once

#include <memory>

#include "spool/backends/cpu/formula/evaluator.h"
#include "spool/core/backend/backend.h"

namespace spool::detail::cpu {

class FftCache;

/// Each group of methods is defined in the file of its name.
class CpuBackend final : public Backend {
 public:
  /// 0 threads stands for the default.
  explicit CpuBackend(const Device& device, int threads = 0);

  MemoryBlock allocate(std::int64_t bytes) override;
  void copy_from_host(const void* source, const Tensor& target) override;
  void copy_to_host(const Tensor& source, void* target) override;
  void synchronize() override {}

  void formula(const FormulaCall& call) override { evaluator_.run(call, threads()); }
  void matmul(const Tensor& a, const Tensor& b, Destination c) override;
  void gather(const Tensor& x, const Indexing& indexing, Destination y) override;
  void scatter_add(const Tensor& x, const Indexing& indexing, Destination y) override;
  void fft(const Tensor& signal, const Tensor& spectrum) override;
  void inverse_fft(const Tensor& spectrum, Destination signal) override;
  void random(const Tensor& state, const Tensor& target) override;

  void convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                const ConvolutionOptions& convolution, const Tensor& y) override;
  void convolve_input_grad(const Tensor& dy, const Tensor& weight,
                           const ConvolutionOptions& convolution, Destination dx) override;
  void convolve_weight_grad(const Tensor& dy, const Tensor& x,
                            const ConvolutionOptions& convolution, Destination dweight) override;
  void max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                const Tensor& choice) override;
  void max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                     Destination dx) override;
  void attend(const AttentionCall& attention, const Tensor& y) override;
  void attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                   Destination dkey, Destination dvalue) override;
  void argsort(const Tensor& x, SortOrder order, const Tensor& positions) override;
  void scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& y) override;
  void scatter_argmax(const Tensor& x, const Tensor& index, const Tensor& winners) override;

  /// In replay/routine.cpp.
  std::unique_ptr<Routine> prepare(const Plan& plan) override;

  /// The formulas that have run so far, not counting those that ran as a plan's machine code.
  std::int64_t interpreted_formulas() const { return evaluator_.runs(); }

 private:
  Evaluator evaluator_;
  std::shared_ptr<FftCache> transforms_;  // made on first use
};

}  // namespace spool::detail::cpu
