#pragma once

#include <cstdint>

namespace spool {

class Visitor;

/// A learning rate that rises to its peak and falls again, each along half a cosine, and then
/// stays at the end. It has no state: call `optimizer.set_lr(schedule(step))`, from step 0.
struct OneCycle {
  double peak_lr = 1e-3;   ///< the highest rate
  std::int64_t steps = 0;  ///< the length of the cycle
  double warmup = 0.3;     ///< the share of the steps that it rises for
  double start = 0.04;     ///< the first rate, as a share of the peak
  double end = 4e-6;       ///< the last one

  /// The rate at this step.
  double operator()(std::int64_t step) const;
  /// Names its settings, for checkpoints.
  void visit(Visitor& v);
};

}  // namespace spool
