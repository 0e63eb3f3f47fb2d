#pragma once

#include "spool/backends/cuda/formula/joint_formulas.h"

namespace spool::detail::cuda {

/// The launches for calls of a plan that do not depend on each other.
class SectionLaunches {
 public:
  /// The calls and the buffers must outlive it.
  SectionLaunches(std::span<const Call> calls, std::span<const Tensor> buffers,
                  std::int64_t resident_blocks, Faults& faults, PlanKernels& kernels);

  /// One after another.
  void launch(Backend& backend, const Stream& stream) const;
  /// As branches of the graph that is being captured.
  void capture(Backend& backend, const Stream& stream) const;

 private:
  using Branches = std::vector<std::function<void()>>;
  Branches branches(Backend& backend, const Stream& stream) const;

  std::span<const Tensor> buffers_;
  std::vector<const Call*> others_;                              // that are not formulas
  std::vector<std::pair<const Call*, JointFormulas>> formulas_;  // each with its first call
};

}  // namespace spool::detail::cuda
