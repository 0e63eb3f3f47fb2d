#pragma once

#include <deque>

#include "spool/core/replay/recorder.h"
#include "spool/core/replay/tape_log.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail {

/// What a `Follower` keeps from one run of a body to the next.
struct FollowerMemory {
  Transcript transcript;
  Shortcuts shortcuts;
  std::deque<TapeLog> tapes;
};

/// Watches one run of a body, and finds out what it asks of the backend without doing any of it.
///
/// The plain way is to let each layer run against the `Recorder`. That costs several times as much
/// as a plan of small operations does. So a call of a pure layer that an earlier run made too, with
/// the same fields and inputs, takes a `Shortcut` instead, and so does a backward pass through
/// such calls. The transcript is the same either way.
class Follower final : Observer {
 public:
  enum class Pace : std::uint8_t { take_shortcuts, run_every_layer };

  Follower(Runtime& runtime, Backend& backend, FollowerMemory& memory, Pace pace);

  /// Whether any layer ran.
  bool has_run_a_layer() const { return has_run_a_layer_; }

 private:
  /// How far the transcript had got when a layer or a backward pass began.
  struct Mark {
    Fingerprint fingerprint;
    std::size_t entries;
    std::size_t sites;
    std::size_t outside;
    BufferName next_placeholder;
  };
  class WithinLayer;

  Backend& route(Backend& backend) override;
  bool defers_work() const override { return true; }
  void before_host_work(std::string_view refusal) override { transcript_.refuse(refusal); }
  ParameterState* state_for(const Tensor& parameter) override;
  bool take_call(LayerCall& call) override;
  bool take_backward(TapeContents& tape, std::span<const Tensor> outputs,
                     std::span<const Tensor> gradients) override;
  void before_watching(TapeContents& tape, const Tensor& tensor) override;
  void before_opening(TapeContents& tape) override;

  /// An observer that the body has opened must hear of every operation, and the recorder must see
  /// whether a runtime that it has chosen is used.
  bool may_take_shortcuts() const {
    return pace_ == Pace::take_shortcuts && first() == this &&
           innermost(thread_state.runtime) == chosen_runtime_;
  }
  TapeLog& log_of(TapeContents& tape);
  TapeLog& find_log(TapeContents& tape);
  /// Stirs all that a layer can tell about `tensor` into `key`, and says if `tape` follows it.
  bool add_to_key(std::uint64_t& key, const Tensor& tensor, const TapeContents* tape);
  std::uint64_t key_of_place() const;
  Mark mark() const;

  void take(const Shortcut& shortcut);
  /// `key` is 0 for a call that may have no shortcut.
  void run_layer(LayerCall& call, std::uint64_t key, TapeLog* log);
  /// A shortcut with the calls since `start`, or null if they cannot or should not be kept.
  Shortcut* begin_shortcut(std::uint64_t key, const Mark& start);
  Sketch sketch_of(const Tensor& tensor) { return {tensor, names_, *transcript_.catalog}; }

  Transcript& transcript_;
  BufferNames& names_;
  Shortcuts& shortcuts_;
  std::deque<TapeLog>& tapes_;
  TapeLog* last_log_ = nullptr;
  Recorder recorder_;
  Pace pace_;
  std::uint64_t device_hash_;
  const Runtime* chosen_runtime_ = innermost(thread_state.runtime);
  bool has_run_a_layer_ = false;
  // Parameters that the body has made. A tape would hold them, but a deferred call does not.
  std::vector<StorageRef> own_parameters_;
};

}  // namespace spool::detail
