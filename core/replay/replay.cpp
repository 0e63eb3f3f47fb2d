// One call of a `Replay`: follow the body, find its plan, run that, and hand the results over.

#include "spool/core/replay/replay.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "spool/core/replay/at_exit.h"
#include "spool/core/replay/follower.h"
#include "spool/core/replay/repeats.h"

namespace spool::detail {
namespace {

ReplayMode mode_to_use(ReplayMode asked) {
  const char* variable = std::getenv("SPOOL_REPLAY");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name.empty()) return asked;
  if (name == "on") return ReplayMode::on;
  if (name == "check") return ReplayMode::check;
  if (name == "off") return ReplayMode::off;
  if (name == "skip_body") return ReplayMode::skip_body;
  fail("SPOOL_REPLAY must be skip_body, on, check or off, not '{}'", name);
}

bool is_a_tape_recording() {
  const TapeContents* tape = innermost(thread_state.tape);
  return tape != nullptr && !tape->is_consumed();
}

/// Whether something on this thread needs to see each layer as it runs.
bool is_watched(Runtime& runtime) {
  return thread_state.observer != nullptr || is_a_tape_recording() || runtime.timers().running();
}

}  // namespace

class Replayer::State {
 public:
  explicit State(const ReplayOptions& options)
      : mode_(mode_to_use(options.mode)),
        max_bytes_(options.max_bytes),
        plans_(options, statistics) {}

  void run(Invocation& invocation) {
    const Leaves arguments = invocation.arguments();
    const auto first = std::ranges::find_if(arguments.tensors, &Tensor::has_data);
    Runtime& runtime =
        first != arguments.tensors.end() ? Runtime::on((*first)->device()) : Runtime::current();
    if (mode_ == ReplayMode::off || is_watched(runtime)) return invocation.run_body();

    if (is_busy_.exchange(true, std::memory_order_acquire))
      fail("replay: another thread is in this Replay; take turns, or give each thread its own");
    const AtExit leave([&] { is_busy_.store(false, std::memory_order_release); });
    if (mode_ != ReplayMode::skip_body) return follow_and_run(invocation, arguments, runtime, 0);

    const std::uint64_t key = Repeats::key_of(arguments, runtime.backend());
    if (auto repeated = repeats_.try_repeat(key, arguments, invocation, runtime, plans_))
      return count_run(std::move(repeated));
    follow_and_run(invocation, arguments, runtime, key);
    repeats_.start_counting_losses(key);
  }

  std::string describe_last_plan() const { return last_ ? to_string(last_->plan()) : ""; }

  ReplayStatistics statistics;

 private:
  void follow_and_run(Invocation& invocation, const Leaves& arguments, Runtime& runtime,
                      std::uint64_t repeat_key) {
    Backend& backend = runtime.backend();
    Transcript& transcript = memory_.transcript;
    const auto start = std::chrono::steady_clock::now();
    const AtExit clean_up([&] { forget_run(); });
    follow(invocation, runtime, backend);

    const Ending ending(transcript);
    const std::int64_t plans_before = statistics.plans;
    std::shared_ptr<PreparedPlan> prepared =
        plans_.plan_for(transcript, ending, arguments.tensors, backend);
    if (statistics.plans != plans_before) {
      prepared->figures.planning_seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    if (mode_ == ReplayMode::skip_body)
      repeats_.note_run(repeat_key, arguments, invocation, transcript, ending, prepared);
    count_run(std::move(prepared));
    run_plan(*last_, ending, backend);
  }

  void follow(Invocation& invocation, Runtime& runtime, Backend& backend) {
    Transcript& transcript = memory_.transcript;
    // A tape that the body leaves open lacks the nodes of its shortcuts, so it must never be
    // played.
    const AtExit consume_tapes([outer = innermost(thread_state.tape)] {
      for (const auto* scope = std::as_const(thread_state).tape;
           scope != nullptr && scope->value != outer; scope = scope->outer()) {
        if (scope->value != nullptr && !scope->value->is_consumed()) scope->value->skip_backward();
      }
    });
    {
      const Follower follower(runtime, backend, memory_,
                              mode_ == ReplayMode::check ? Follower::Pace::run_every_layer
                                                         : Follower::Pace::take_shortcuts);
      invocation.run_body();
      if (follower.has_run_a_layer() || mode_ == ReplayMode::check) ++statistics.recordings;
    }
    if (!transcript.refusal.empty()) fail("replay: {}", transcript.refusal);
    if (is_a_tape_recording())
      fail("replay: a tape that the body opens must be played or closed within the body");
    transcript.names.check_loans();
  }

  void run_plan(PreparedPlan& prepared, const Ending& ending, Backend& backend) {
    Transcript& transcript = memory_.transcript;
    const std::span<const BufferName> names = prepared.names();
    buffers_.reserve(names.size() + 2);
    buffers_.push_back(plans_.block_for(prepared, backend));
    for (const BufferName name : names) {
      if (name < 0) transcript.names.point_at({name, 0}, buffers_.emplace_back());
    }
    const auto hand_over = [&](std::span<const BufferName> results) {
      for (std::size_t n = names.size() - ending.results.size(); n < names.size(); ++n) {
        if (std::ranges::binary_search(results, names[n]))
          transcript.names.give_memory(names[n], std::move(buffers_[n + 1]));
      }
    };
    try {
      prepared.run(backend, buffers_);
    } catch (const PlanFault& fault) {
      hand_over(ending.outlasting_faults);
      transcript.parameters.commit(fault.moment);
      throw;
    }
    hand_over(ending.results);
    transcript.parameters.commit();
  }

  void count_run(std::shared_ptr<PreparedPlan> prepared) {
    last_ = std::move(prepared);
    const ReplayStatistics counts = std::exchange(statistics, last_->figures);
    statistics.runs = counts.runs + 1;
    statistics.recordings = counts.recordings;
    statistics.plans = counts.plans;
  }

  void forget_run() {
    buffers_.clear();
    Transcript& transcript = memory_.transcript;
    transcript.clear();
    // Shortcuts point into the catalog, and both come back within two runs.
    if (memory_.shortcuts.bytes() + transcript.catalog->catalog_bytes() > max_bytes_) {
      memory_.shortcuts.clear();
      transcript.catalog = std::make_unique<Catalog>();
    }
  }

  ReplayMode mode_;
  std::int64_t max_bytes_;
  std::atomic<bool> is_busy_ = false;
  FollowerMemory memory_;
  PlanCache plans_;
  Repeats repeats_;
  std::shared_ptr<PreparedPlan> last_;
  std::vector<Tensor> buffers_;
};

Replayer::Replayer(const ReplayOptions& options) : state_(std::make_unique<State>(options)) {}
Replayer::Replayer(Replayer&& other) noexcept = default;
Replayer& Replayer::operator=(Replayer&& other) noexcept = default;
Replayer::~Replayer() = default;

void Replayer::run(Invocation& invocation) { state_->run(invocation); }
const ReplayStatistics& Replayer::statistics() const { return state_->statistics; }
std::string Replayer::describe_last_plan() const { return state_->describe_last_plan(); }

}  // namespace spool::detail
