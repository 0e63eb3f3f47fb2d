#pragma once

#include <unordered_map>

#include "spool/core/replay/plan_cache.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail {

/// For `ReplayMode::skip_body`: the calls that can be made again without their body.
///
/// A call is repeated once two runs of the body in a row have done the same, and for as long as no
/// handle has let go of a tensor that the body captured. Whatever else happens, the body just runs.
class Repeats {
 public:
  /// Equal for calls that one `Repeat` may serve.
  static std::uint64_t key_of(const Leaves& arguments, Backend& backend);

  /// Runs the plan and sets the result, if it can. Returns that plan, or else null.
  std::shared_ptr<PreparedPlan> try_repeat(std::uint64_t key, const Leaves& arguments,
                                           Invocation& invocation, Runtime& runtime,
                                           PlanCache& plans);

  /// After the body has run, and before its plan does. Throws if the body has changed in a way
  /// that the calls which were repeated since its last run may have missed.
  void note_run(std::uint64_t key, const Leaves& arguments, Invocation& invocation,
                Transcript& transcript, const Ending& ending,
                const std::shared_ptr<PreparedPlan>& prepared);
  /// After that call has let go of its own handles.
  void start_counting_losses(std::uint64_t key);

 private:
  /// Where a buffer from outside comes from.
  struct Source {
    StorageRef storage;  // unless it follows an argument
    std::int64_t base = 0;
    std::uint32_t losses = 0;
    int argument = -1;              // the first that had this storage
    bool follows_argument = false;  // seen to move with it; `base` then counts from its offset
  };

  struct Repeat {
    std::weak_ptr<PreparedPlan> prepared;
    std::uint64_t structure = 0;
    std::uint64_t values_hash = 0;
    std::vector<std::int64_t> values;
    std::vector<Source> sources;  // at -1 minus the name
    std::vector<Tensor> buffers;  // for the plan; between calls, only those of lasting sources
    std::vector<std::pair<StorageRef, bool>> frozen;
    std::shared_ptr<void> result;            // with tensors that have no data
    std::vector<BufferNames::Place> places;  // of those
    std::vector<std::int64_t> argument_offsets;
    std::uint64_t settings = 0;
    std::uint64_t calls = 0;
    bool is_confirmed = false;
    bool has_skipped = false;  // since the body last ran
    bool is_check = false;     // the body is running only because a check is due
  };

  static bool is_undisturbed(const Repeat& repeat, const Leaves& arguments, Runtime& runtime);

  std::unordered_map<std::uint64_t, Repeat> repeats_;
};

}  // namespace spool::detail
