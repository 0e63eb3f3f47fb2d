// Which plan to run, and when to record again.

#include "spool/core/replay/replay.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <list>

#include "spool/core/backend/allocator.h"
#include "spool/core/replay/passes.h"
#include "spool/core/replay/trace.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail {
namespace {

std::atomic<std::uint64_t> settings_version = 0;

ReplayMode mode_to_use(ReplayMode asked) {
  const char* variable = std::getenv("SPOOL_REPLAY");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name.empty()) return asked;
  if (name == "on") return ReplayMode::on;
  if (name == "check") return ReplayMode::check;
  if (name == "off") return ReplayMode::off;
  fail("SPOOL_REPLAY must be on, check or off, not '{}'", name);
}

/// Before a plan's 2nd, 8th, 32nd, 128th and 512th run, and before every 1024th.
bool is_check_due(std::uint64_t run) {
  return run % 1024 == 0 ||
         (run < 1024 && std::has_single_bit(run) && std::bit_width(run) % 2 == 0);
}

/// Whether something on this thread needs to see each layer as it runs.
bool is_watched(Runtime& runtime) {
  return thread_state.recorder != nullptr || innermost(thread_state.recording) != nullptr ||
         thread_state.finite_check != nullptr || thread_state.solver != nullptr ||
         runtime.timers().running();
}

}  // namespace

void settings_changed() { ++settings_version; }

class Replayer::State {
 public:
  State(Body body, const ReplayOptions& options)
      : body_(std::move(body)), mode_(mode_to_use(options.mode)), max_plans_(options.max_plans) {
    if (max_plans_ < 1) fail("replay: max_plans must be at least 1, not {}", max_plans_);
  }

  std::vector<Tensor> run(std::span<const Tensor> arguments) {
    const auto first = std::ranges::find_if(arguments, &Tensor::has_data);
    Runtime& runtime = first != arguments.end() ? Runtime::on(first->device()) : Runtime::current();
    if (mode_ == ReplayMode::off || is_watched(runtime)) return body_(arguments);

    Backend& backend = runtime.backend();
    const auto chosen = entry_for(arguments, backend);
    entries_.splice(entries_.begin(), entries_, chosen);
    Entry& entry = entries_.front();
    ++entry.runs;
    ++statistics.runs;
    statistics.recorded_calls = entry.cost.recorded_calls;
    statistics.planned_calls = entry.cost.planned_calls;
    statistics.live_bytes = entry.cost.live_bytes;
    statistics.planned_bytes = entry.cost.planned_bytes;
    statistics.planning_seconds = entry.cost.planning_seconds;

    std::vector<Tensor> buffers;
    entry.trace->bind(arguments, backend, buffers);
    buffers[0] = block_of(entry.trace->plan.buffers[0].reach.end, backend);
    entry.routine->run(buffers);
    return entry.trace->finish(buffers);
  }

  std::string describe_last_plan() const {
    return entries_.empty() ? "" : to_string(entries_.front().trace->plan);
  }

  ReplayStatistics statistics;

 private:
  struct Entry {
    std::unique_ptr<Trace> trace;
    std::unique_ptr<Routine> routine;
    std::uint64_t settings = 0;  // the version under which it was last seen to be right
    std::uint64_t runs = 0;
    std::int64_t fewest_handles = 0;
    ReplayStatistics cost{};
  };
  using Entries = std::list<Entry>;

  Entries::iterator entry_for(std::span<const Tensor> arguments, Backend& backend) {
    // It is read first, so that a body which changes settings itself is recorded every time.
    const std::uint64_t settings = settings_version;
    const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.settings == settings && entry.trace->holds_for(arguments, backend);
    });
    const bool is_known = known != entries_.end();
    if (is_known && !has_lost_a_handle(*known) && mode_ != ReplayMode::check &&
        !is_check_due(known->runs + 1))
      return known;

    const auto start = std::chrono::steady_clock::now();
    std::unique_ptr<Trace> trace = record(arguments, backend);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (!entry->trace->holds_for(arguments, backend) ||
          !entry->trace->difference_to(*trace).empty())
        continue;
      if (is_known && entry != known) break;
      entry->settings = settings;
      return entry;
    }
    if (is_known) refuse_change(known, *trace);

    Entry entry = make_entry(std::move(trace), backend);
    entry.settings = settings;
    entry.fewest_handles = entry.trace->handle_count();
    entry.cost.planning_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (std::ssize(entries_) == max_plans_) entries_.pop_back();
    return entries_.insert(entries_.begin(), std::move(entry));
  }

  /// As after `model = best`, which is better found at once than at the next check.
  static bool has_lost_a_handle(Entry& entry) {
    const std::int64_t handles = entry.trace->handle_count();
    return handles < std::exchange(entry.fewest_handles, std::min(entry.fewest_handles, handles));
  }

  std::unique_ptr<Trace> record(std::span<const Tensor> arguments, Backend& backend) {
    ++statistics.recordings;
    const auto trace_with = [&](Trace::Arguments held) {
      return std::make_unique<Trace>(body_, arguments, backend, held, statistics.recorded_calls);
    };
    try {
      std::unique_ptr<Trace> trace = trace_with(Trace::Arguments::by_layout);
      if (trace->holds_for(arguments, backend)) return trace;
      return trace_with(Trace::Arguments::by_identity);
    } catch (const Error& error) {
      fail("replay: {}", error.what());
    }
  }

  [[noreturn]] void refuse_change(Entries::iterator stale, const Trace& now) {
    const std::string difference = stale->trace->difference_to(now);
    entries_.erase(stale);
    fail(
        "replay: the body differs from its last recording {}. It may depend only on its arguments "
        "and on tensors that are updated in place: pass what changes as an argument, or "
        "assign() it",
        difference);
  }

  Entry make_entry(std::unique_ptr<Trace> trace, Backend& backend) {
    ++statistics.plans;
    Plan& plan = trace->plan;
    ReplayStatistics cost{.recorded_calls = std::ssize(plan.calls),
                          .live_bytes = trace->live_bytes};
    optimize(plan, {.live_bytes = trace->live_bytes,
                    .host_threads = backend.device().is_host() ? backend.threads() : 0});
    cost.planned_calls = std::ranges::count(plan.calls, 0, &Call::lane);
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.role == Buffer::Role::temporary || buffer.role == Buffer::Role::result)
        cost.planned_bytes += buffer.reach.end;
    }
    std::unique_ptr<Routine> routine = backend.prepare(plan);
    return {.trace = std::move(trace), .routine = std::move(routine), .cost = cost};
  }

  /// All plans share one block, which is as large as the largest needs.
  const Tensor& block_of(std::int64_t bytes, Backend& backend) {
    Allocator& allocator = allocator_of(backend);
    if (!block_.defined() || block_.count() < bytes ||
        fields(block_).storage->allocator != &allocator) {
      const bool had_one = std::exchange(block_, Tensor()).defined();
      // Nothing else would use the old one, and a run of ever larger ones would all stay cached.
      if (had_one) allocator.trim();
      block_ = backend.empty({bytes}, DType::u8);
    }
    return block_;
  }

  Body body_;
  ReplayMode mode_;
  int max_plans_;
  Entries entries_;  // the last to run comes first
  Tensor block_;
};

Replayer::Replayer(Body body, const ReplayOptions& options)
    : state_(std::make_unique<State>(std::move(body), options)) {}
Replayer::Replayer(Replayer&& other) noexcept = default;
Replayer& Replayer::operator=(Replayer&& other) noexcept = default;
Replayer::~Replayer() = default;

std::vector<Tensor> Replayer::run(std::span<const Tensor> arguments) {
  return state_->run(arguments);
}
const ReplayStatistics& Replayer::statistics() const { return state_->statistics; }
std::string Replayer::describe_last_plan() const { return state_->describe_last_plan(); }

}  // namespace spool::detail
