#pragma once

#include "spool/core/replay/plan.h"
#include "spool/core/replay/replay.h"
#include "spool/core/runtime/mode.h"

namespace spool::detail {

class Tracing;

/// One recording of a body: its calls, when it holds, and what it leaves behind.
class Trace {
 public:
  /// A plan usually serves any arguments of the same layouts. Its passes cannot know if one shares
  /// memory with another tensor, so where that matters the plan is for those very tensors.
  enum class Arguments : std::uint8_t { by_layout, by_identity };

  Trace(const Replayer::Body& body, std::span<const Tensor> arguments, Backend& backend,
        Arguments held, std::int64_t expected_calls);

  /// Whether the body would be recorded under the same conditions now.
  bool holds_for(std::span<const Tensor> arguments, Backend& backend) const;
  /// How many handles there are to the captured tensors. It falls when one is bound to another.
  std::int64_t handle_count() const;
  /// Where `later`, which has not been planned, first differs from this. Empty if nowhere.
  std::string difference_to(const Trace& later) const;

  /// Gives each buffer but the temporaries its tensor for one run.
  void bind(std::span<const Tensor> arguments, Backend& backend,
            std::vector<Tensor>& buffers) const;
  /// After a run: leaves the parameters as the body would have, and returns the results.
  std::vector<Tensor> finish(std::span<const Tensor> buffers) const;

  Plan plan;
  std::int64_t live_bytes = 0;

 private:
  friend class Tracing;

  /// All plans together count as one owner of a storage.
  using Held = std::shared_ptr<const StorageRef>;

  /// An argument, or what a parameter held before.
  struct Given {
    Tensor model;     // has data only if it must be this very tensor
    int buffer = -1;  // unless it must be
  };
  struct Touched {
    Held parameter;
    bool was_frozen;
    std::array<Given, 2> had;  // its gradient, and whether that is real
    bool is_frozen = false;
    std::array<Access, 2> has{};
  };

  template <class Visit>
  bool all_given(std::span<const Tensor> arguments, const Visit& visit) const;
  bool shares_written_memory(std::span<const Tensor> arguments) const;

  Tensor witness_;  // from the backend's allocator, whose address stays taken while this lives
  int threads_;
  Mode mode_;
  bool has_fixed_mode_;
  std::vector<Given> arguments_;
  std::vector<Touched> touched_;
  std::vector<Access> results_;
  std::vector<Held> captured_;  // for the block, and for each buffer from outside
  std::unordered_map<const void*, int> captured_at_;
  std::vector<std::uint64_t> fingerprints_;
  std::uint64_t ending_ = 0;  // a hash of the results and of the parameters' states
};

}  // namespace spool::detail
