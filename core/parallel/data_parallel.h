#pragma once

#include "spool/core/parallel/ranks.h"
#include "spool/core/tape/tape.h"

namespace spool {

/// For `DataParallel`.
struct DataParallelOptions {
  /// Gradients are sent once this many bytes of them are ready. The first go at a sixteenth of it.
  std::int64_t bucket_bytes = 16 << 20;
};

/// Keeps the ranks' copies of a model the same, while each learns from its own part of a batch:
///
///     Tape tape;
///     parallel.backward(tape, cross_entropy(net(x), label), x.size(0));
///     adam.step();
class DataParallel {
 public:
  /// Refuses models that differ between the ranks, overwrites all with rank 0's parameters and
  /// buffers, and gives each rank a random stream of its own. `ranks` must outlive it.
  template <Module M>
  DataParallel(const Ranks& ranks, M& model, const DataParallelOptions& options = {})
      : DataParallel(ranks, Parameters(model), state_of(model), options) {}
  DataParallel(const Ranks& ranks, Parameters parameters, const DataParallelOptions& options = {})
      : DataParallel(ranks, std::move(parameters), {}, options) {}

  /// `tape.backward(loss)`, after which each parameter's gradient, with all that it held before, is
  /// the weighted mean of the ranks'. Returns the same mean of `loss`.
  ///
  /// `weight` is how many examples `loss` is the mean of, as a number or a tensor of one element. A
  /// rank with weight 0 adds nothing, even if its loss is NaN. With the number 0, the loss need not
  /// be on the tape.
  Tensor backward(Tape& tape, const Tensor& loss, const Operand& weight) const;

 private:
  DataParallel(const Ranks& ranks, Parameters parameters, TensorMap state,
               const DataParallelOptions& options);

  const Ranks& ranks_;
  Parameters parameters_;
  DataParallelOptions options_;
};

}  // namespace spool
