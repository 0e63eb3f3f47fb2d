#pragma once

// The modes that look at a replayed training step without timing it.

#include "bench/bench.h"
#include "bench/workloads.h"

namespace bench {

/// Prints what the step would cost an H100 at best, from the launches that the CUDA backend makes
/// for it: a line of JSON for all of them, and one for each kind.
void run_cost(const std::string& name, const Options& options);

/// Takes `least_steps` steps, and prints a line of JSON with a hash of all weights.
void run_bits(const std::string& name, const Options& options);

/// A workload under Adam, from random inputs.
class ReplayedTraining {
 public:
  ReplayedTraining(const std::string& name, const Options& options);

  /// Returns the loss.
  Tensor step();
  const std::vector<Parameter>& parameters() const { return inputs_.parameters(); }

 private:
  Inputs inputs_;
  Loss loss_of_;
  Adam adam_;
  Replay<Tensor()> step_;
};

}  // namespace bench
