#pragma once

// The copies of weights in a half type that plans keep from one run to the next: see `HalfCopy`.

#include <atomic>
#include <memory>
#include <vector>

#include "spool/core/plan/plan.h"

namespace spool::detail::cuda {

/// Every piece of work that a stream gets is announced here. It may change its tensors, so the
/// copies of those must be made again.
void outdate_half_copies(List<const Tensor*> tensors);

/// Those of one plan. It shares them with any other plan that rounds the same weights.
class HalfCopies {
 public:
  /// Takes over a copy, for each of these places in `Plan::half_copies`.
  HalfCopies(Backend& backend, const Plan& plan, std::span<const Tensor> buffers,
             std::span<const std::size_t> places);

  /// The plan's calls without the casts. They find the copies after the plan's own buffers.
  std::vector<Call> calls() const;
  /// Adds the copies to the plan's buffers.
  void append_to(std::vector<Tensor>& buffers) const;

  /// Whether the weights are still the tensors that the copies are of.
  bool suit(std::span<const Tensor> buffers) const;
  /// Before a run: casts each weight that anything has touched since the last.
  void refresh(Backend& backend, std::span<const Tensor> buffers) const;
  /// After a run, whose updates have written the copies, or have left the weights alone too.
  void mark_fresh() const;

  struct Copy {
    const Storage* weight;
    std::uint64_t layout;  // a hash of the weight's and the copy's
    Tensor values;
    std::atomic<bool> is_fresh = false;
  };

 private:
  const Plan& plan_;
  std::vector<std::pair<std::size_t, std::shared_ptr<Copy>>> copies_;  // each with its place
};

}  // namespace spool::detail::cuda
