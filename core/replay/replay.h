#pragma once

#include <functional>
#include <limits>
#include <memory>

#include "spool/core/replay/invocation.h"

namespace spool {

/// How much of a replayed body runs in each call.
enum class ReplayMode : std::uint8_t {
  on,     ///< the body runs in every call, and skips the layers that it has met before
  check,  ///< every layer runs too, so that one which wrongly says `is_pure` does no harm
  off,    ///< just calls the body, with no plan
  /// Most calls run only the plan. It is the fastest, but sees a changed number or branch only at
  /// the next of its occasional checks.
  skip_body,
};

/// For `replay`.
struct ReplayOptions {
  ReplayMode mode = ReplayMode::on;  ///< the variable SPOOL_REPLAY overrides it, by these names
  /// Beyond either of these two, the plan that has been unused for longest is dropped.
  int max_plans = std::numeric_limits<int>::max();
  std::int64_t max_bytes = std::int64_t{1} << 30;  ///< of the plans themselves, not their tensors
};

/// What a `Replay` has done so far.
struct ReplayStatistics {
  std::int64_t runs = 0;        ///< of any plan
  std::int64_t recordings = 0;  ///< calls in which some layer's own code had to run
  std::int64_t plans = 0;       ///< made so far

  // Of the plan that ran last:
  std::int64_t recorded_calls = 0;  ///< backend calls that the body asked for
  std::int64_t planned_calls = 0;   ///< a call that threads share counts once
  std::int64_t live_bytes = 0;      ///< the most that the body's tensors come to without replay
  std::int64_t planned_bytes = 0;   ///< its block and its results
  double planning_seconds = 0;      ///< recording included
};

namespace detail {

/// All of `Replay` that does not depend on the body's type.
class Replayer {
 public:
  explicit Replayer(const ReplayOptions& options);
  Replayer(Replayer&& other) noexcept;
  Replayer& operator=(Replayer&& other) noexcept;
  ~Replayer();

  void run(Invocation& invocation);
  const ReplayStatistics& statistics() const;
  std::string describe_last_plan() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace detail

template <class Signature>
class Replay;

/// A function whose backend calls run from a plan. Its body runs once in each call, but on tensors
/// that have no values yet; the plan then does the work. The result is that of calling the body
/// itself, up to rounding, or else the call throws. One thread at a time may call it.
template <class Result, class... Arguments>
class Replay<Result(Arguments...)> {
 public:
  explicit Replay(std::function<Result(Arguments...)> body, const ReplayOptions& options = {})
      : body_(std::move(body)), replayer_(options) {}

  /// Runs the body, and then its plan.
  Result operator()(const std::decay_t<Arguments>&... arguments) {
    detail::InvocationOf<Result, Arguments...> invocation(body_, arguments...);
    replayer_.run(invocation);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `run` sets it or throws
    if constexpr (!std::is_void_v<Result>) return *std::move(invocation.value);
  }

  /// What it has done so far.
  const ReplayStatistics& statistics() const { return replayer_.statistics(); }
  /// The plan that ran last, with a line for each call.
  std::string describe_last_plan() const { return replayer_.describe_last_plan(); }

 private:
  static_assert(!std::is_reference_v<Result>, "a replayed body must return its result by value");

  std::function<Result(Arguments...)> body_;
  detail::Replayer replayer_;
};

template <class Result, class... Arguments>
Replay(std::function<Result(Arguments...)>, const ReplayOptions&) -> Replay<Result(Arguments...)>;

///     auto step = replay([&](const Tensor& x, const Tensor& label) { ...; return loss; });
template <class Body>
auto replay(Body body, const ReplayOptions& options = {}) {
  return Replay(std::function(std::move(body)), options);
}

}  // namespace spool
