#pragma once

#include "spool/core/replay/plan.h"

namespace spool::detail {

/// A backend that writes its calls into a plan and runs none. Its tensors are placeholders, which
/// have a name and no memory.
class Recorder final : public Backend {
 public:
  Recorder(Backend& target, Plan& plan);

  Backend& target() const { return target_; }

  /// A placeholder that stands for `tensor` and for others like it.
  Tensor stand_in_for(const Tensor& tensor);
  Access access_to(const Tensor& tensor);
  /// Makes a placeholder's buffer one that outlives the run.
  Access add_result(const Tensor& tensor);

  /// `settings` is whatever `action` depends on, beyond the tensors.
  Call& record(std::string_view name, List<Tensor> inputs, List<Destination> outputs,
               List<std::int64_t> settings, Action action);

  /// For each buffer, its storage if it is a captured one.
  std::vector<StorageRef> captured;
  /// For each call, a hash of all that it depends on.
  std::vector<std::uint64_t> fingerprints;
  std::uint64_t hash_of(const Access& access) const;

  /// Of the placeholders.
  MemoryStatistics memory();
  /// Throws if the body has borrowed memory that may be gone by now.
  void refuse_brief_loans() const;

  MemoryBlock allocate(std::int64_t bytes) override;
  void copy_from_host(const void* source, const Tensor& target) override;
  void copy_to_host(const Tensor& source, void* target) override;
  void synchronize() override {}
  void formula(const FormulaCall& call) override;
  void matmul(const Tensor& a, const Tensor& b, Destination c) override;
  void gather(const Tensor& x, const Indexing& indexing, Destination y) override;
  void scatter_add(const Tensor& x, const Indexing& indexing, Destination y) override;
  void fft(const Tensor& signal, const Tensor& spectrum) override;
  void inverse_fft(const Tensor& spectrum, Destination signal) override;
  void random(const Tensor& state, const Tensor& target) override;

  // A method that is missing here is recorded as the calls of its default.
  void unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
              const Tensor& columns) override;
  void fold(const Tensor& columns, const KernelWindow& window, Destination image) override;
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

 private:
  struct KnownFormula {
    const Formula* copy = nullptr;  // the body's own may be gone before the plan runs
    std::uint64_t hash = 0;
  };

  int buffer_of(const Tensor& tensor);
  int add_buffer(Buffer::Role role, const Tensor& tensor, std::uint64_t identity);
  Access access_to(Destination destination);
  Call& add(Call call, std::uint64_t hash);

  Backend& target_;
  Plan& plan_;
  std::vector<int> named_;                          // by a placeholder's name, its buffer
  std::unordered_map<const void*, int> addressed_;  // the captured ones
  std::vector<std::uint64_t> identities_;           // of each buffer
  std::unordered_map<std::int64_t, KnownFormula> formulas_;
};

/// For work that a backend has no method for, such as talking to other processes. It calls `action`
/// at once, or under replay in every run and never while recording. Such calls keep their order,
/// and come after any earlier call that may fail. An output that is also read has the request
/// "add".
void call_in_order(Backend& backend, std::string_view name, List<Tensor> inputs,
                   List<Destination> outputs, Action action);

}  // namespace spool::detail
