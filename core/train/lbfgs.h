#pragma once

#include "spool/core/train/module.h"

namespace spool {

/// The settings of `Lbfgs`.
struct LbfgsOptions {
  int max_iterations = 20;       ///< in one call of `step`
  int history_size = 20;         ///< how many steps it remembers, each as two copies of the weights
  double tolerance_grad = 1e-7;  ///< it stops once no element of the gradient is larger
  /// It also stops once an iteration changes the loss, or every weight, by less than this.
  double tolerance_change = 1e-9;
};

/// Limited-memory BFGS with a line search for the strong Wolfe conditions (Nocedal and Wright 2006,
/// algorithms 7.5, 3.5 and 3.6). It suits a smooth loss that is the same in every call. It is a
/// module of its history, so it can be saved and loaded.
class Lbfgs {
 public:
  explicit Lbfgs(Parameters parameters, const LbfgsOptions& options = {});

  /// Iterates, and returns the loss at the weights that it leaves, which is never higher than
  /// before. `evaluate` computes the loss, runs its backward pass, and returns it; it may be a
  /// `Replay`. The gradients are cleared before and after each call. If it throws, the weights are
  /// those of the last iteration.
  template <class Evaluate>
  double step(Evaluate&& evaluate) {
    return iterate([&]() -> Tensor { return evaluate(); });
  }

  /// Names the history.
  void visit(Visitor& v);

 private:
  using Evaluation = std::function<Tensor()>;

  /// Starts the history anew if freezing has changed the number of weights.
  void fit_history();
  double iterate(const Evaluation& evaluate);
  Tensor direction(const Tensor& gradient) const;
  void remember(const Tensor& change, const Tensor& gradient_change);

  Parameters parameters_;
  LbfgsOptions options_;
  // Rings of [history_size, trained weights], and 1 / (change . gradient change) for each row.
  Tensor changes_;
  Tensor gradient_changes_;
  Tensor inverse_curvatures_;
  std::int64_t remembered_ = 0;  // since the history was last forgotten
  double scale_ = 1;             // of the first guess at the inverse Hessian
};

}  // namespace spool
