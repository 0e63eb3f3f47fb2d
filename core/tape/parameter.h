#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

/// A tensor that every tape follows. Its gradient outlives tapes and is shared by its copies, so
/// several tapes accumulate into it and tied weights have one.
class Parameter : public Tensor {
 public:
  Parameter() = default;
  /// Starts with these values, which must be floating. It never shares them with the argument.
  explicit Parameter(Tensor initial);

  /// Whether a gradient has reached it since it was last cleared.
  bool has_grad() const;
  /// Throws unless `has_grad()`. A half type's gradient is summed in f32 until this rounds it.
  Tensor grad() const;
  /// Drops the gradient. An optimizer's step does this too.
  void clear_grad() const;

  /// A frozen parameter is a constant: it gets no gradient, so optimizers leave it alone.
  void freeze() const;
  /// Lets it have gradients again.
  void unfreeze() const;
  /// Whether it is a constant now.
  bool is_frozen() const;

  /// For the table [count, width] of an `embedding`. Its gradient is then only the rows that were
  /// looked up, until something such as `grad` needs it whole. `Sgd`, `Rmsprop`, `Adam` and `AdamW`
  /// leave a row whose gradient is all zeros as it is, with its state and without decay.
  void make_sparse() const;
  /// Whether `make_sparse` has been called.
  bool is_sparse() const;

 private:
  detail::ParameterState& state() const;
};

}  // namespace spool

template <>
struct fmt::formatter<spool::Parameter> : spool::detail::TensorFormatter {};
