#pragma once

#include "spool/core/plan/plan.h"
#include "spool/core/replay/recorder.h"
#include "spool/core/replay/replay.h"

namespace spool::detail {

/// What a finished run of a body leaves to be done, beyond its transcript.
struct Ending {
  explicit Ending(Transcript& transcript);

  std::vector<BufferName> results;            // the placeholders that outlive the body
  std::vector<BufferName> outlasting_faults;  // those that a parameter holds at some moment
  std::uint64_t structure;                    // the transcript's, with all of this stirred in
};

/// The numbers and offsets of all of a transcript's sites, in order.
std::vector<std::int64_t> values_of(const Transcript& transcript);

/// A plan with its backend's routine. It serves every transcript of one structure whose values
/// differ from its own only at its variables.
class PreparedPlan {
 public:
  /// `is_variable` is for each site. `restless` are the buffers that are likely to be other tensors
  /// in the next run, such as the arguments.
  PreparedPlan(const Transcript& transcript, const Ending& ending, std::vector<std::int64_t> values,
               std::vector<bool> is_variable, std::span<const BufferName> restless,
               Backend& backend);

  /// Sets the variables for a run with these values. False if the plan does not serve them.
  bool adopt(std::span<const std::int64_t> values, std::uint64_t their_hash);
  /// Whether those are the values that it has adopted.
  bool has_values(std::uint64_t hash) const { return values_hash_ == hash; }

  /// The names of the plan's buffers after the block. The results come last.
  std::span<const BufferName> names() const { return names_; }
  /// `buffers` has the block and the tensors from outside. It adds the results, and runs the plan.
  void run(Backend& backend, std::vector<Tensor>& buffers);

  const Plan& plan() const { return plan_; }
  const std::vector<std::int64_t>& planned_values() const { return values_; }
  const std::vector<bool>& is_variable() const { return is_variable_; }
  /// Roughly what it takes of the host's memory, without the block.
  std::int64_t bytes() const { return bytes_; }

  ReplayStatistics figures;  // those that are of one plan

 private:
  class Builder;
  struct MovingView {
    const Variable* variable;
    int buffer;
    Bytes bytes;  // as planned
  };

  Plan plan_;
  std::unique_ptr<Routine> routine_;
  std::vector<BufferName> names_;
  std::vector<std::int64_t> values_;
  std::vector<bool> is_variable_;
  std::optional<std::uint64_t> values_hash_;
  std::vector<MovingView> moving_views_;  // of the tensors from outside
  Tensor witness_;  // keeps the address of the backend's allocator from being another's
  std::int64_t bytes_ = 0;
};

}  // namespace spool::detail
