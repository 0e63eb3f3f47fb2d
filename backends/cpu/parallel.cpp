// Each calling thread has workers of its own. OpenMP's barrier waits for every thread of a team,
// which takes a time slice whenever another process has one of their processors. Here the caller
// takes over the parts that a worker has not begun, and so waits only for work in progress.

#include "spool/backends/cpu/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "spool/core/backend/processor_quota.h"
#include "spool/core/backend/rehearsal.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail::cpu {
namespace {

/// Rounding and flush-to-zero. A part must give the same bits on whichever thread it runs.
struct FloatMode {
#ifdef FE_DFL_MODE
  FloatMode() { fegetmode(&mode); }
  void adopt() const { fesetmode(&mode); }
  femode_t mode;
#else
  FloatMode() { std::fegetenv(&mode); }
  void adopt() const { std::fesetenv(&mode); }
  std::fenv_t mode;
#endif
};

void spin_once() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

struct Errand;

/// What a caller shares with one thread of its team. An offer goes from `idle` to `offered`, and
/// back either through `working` or because the caller withdraws it.
struct alignas(64) Seat {
  enum class State : std::uint8_t { idle, offered, working, dismissed };
  enum class Side : std::uint8_t { caller, worker };

  bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

  void announce(State next) {
    state = next;
    if (sleepers == 0) return;
    // A sleeper holds the lock from its last look at the state until it sleeps.
    mutex.lock();
    mutex.unlock();
    changed.notify_all();
  }

  /// Spins for about as long as several wake-ups would take, and then sleeps. Only a worker yields
  /// meanwhile: the caller would lose its processor for a time slice while it is needed.
  template <class Condition>
  void await(Side side, const Condition& is_met) {
    using Clock = std::chrono::steady_clock;
    const auto spin = [&] {
      for (int n = 0; n < 256 && !is_met(state.load()); ++n) spin_once();
      return is_met(state.load());
    };
    if (spin()) return;
    for (const auto end = Clock::now() + std::chrono::microseconds(400); Clock::now() < end;) {
      if (side == Side::worker) std::this_thread::yield();
      if (spin()) return;
    }
    std::unique_lock lock(mutex);
    ++sleepers;
    changed.wait(lock, [&] { return is_met(state.load()); });
    --sleepers;
  }

  std::atomic<State> state = State::idle;
  std::atomic<int> sleepers = 0;
  std::atomic<int> next_part = 0;  // the first of this seat's that nobody has claimed
  Errand* errand = nullptr;
  std::mutex mutex;
  std::condition_variable changed;
};

struct Errand {
  /// Runs the unclaimed parts of `count` seats, from seat `first` on.
  void run(int first, int count) {
    const auto team = static_cast<int>(seats.size());
    for (int n = first; n < first + count; ++n) {
      std::atomic<int>& next = seats[n % team]->next_part;
      while (next.load(std::memory_order_relaxed) < parts) {
        const int part = next.fetch_add(team, std::memory_order_relaxed);
        if (part < parts) attempt(part);
      }
    }
  }

  void attempt(int part) {
    try {
      call(body, part);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (failure && failed_part < part) return;
      failure = std::current_exception();
      failed_part = part;
    }
  }

  const void* body;
  void (*call)(const void* body, int part);
  int parts;
  std::span<const std::shared_ptr<Seat>> seats;
  FloatMode float_mode{};
  std::mutex mutex{};
  std::exception_ptr failure{};
  int failed_part = 0;
};

/// Set on workers, on a caller during an errand, and once its team is gone.
thread_local bool works_alone = false;

void serve(const std::shared_ptr<Seat>& seat, int number) {
  using enum Seat::State;
  works_alone = true;
  while (seat->state != dismissed) {
    seat->await(Seat::Side::worker, [](Seat::State state) { return state != idle; });
    if (!seat->change(offered, working)) continue;
    Errand& errand = *seat->errand;
    const auto team = static_cast<int>(errand.seats.size());
    errand.float_mode.adopt();
    errand.run(number, errand.parts > team ? team : 1);
    seat->announce(idle);
  }
}

class Team {
 public:
  /// The calling thread's team.
  static Team& own() {
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, forget_workers);
    thread_local Team team;
    return team;
  }

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  /// The workers are detached, and each ends once it sees that it is dismissed.
  ~Team() {
    works_alone = true;
    for (const auto& seat : seats_) seat->announce(Seat::State::dismissed);
  }

  /// The first is the caller's. Fewer, if the system refuses threads.
  std::span<const std::shared_ptr<Seat>> seats(std::size_t count) {
    try {
      while (seats_.size() < count) {
        auto seat = std::make_shared<Seat>();
        std::thread(serve, seat, static_cast<int>(seats_.size())).detach();
        seats_.push_back(std::move(seat));
      }
    } catch (const std::system_error&) {
      count = seats_.size();
    }
    return {seats_.data(), count};
  }

 private:
  Team() : seats_{std::make_shared<Seat>()} {}

  /// The child of a fork has only the thread that forked, so its team must start new workers.
  static void forget_workers() {
    if (!works_alone) own().seats_.resize(1);
  }

  std::vector<std::shared_ptr<Seat>> seats_;
};

}  // namespace

void run_parts(int threads, int parts, const void* body, void (*call)(const void* body, int part)) {
  using enum Seat::State;
  if (works_alone || std::min(threads, parts) <= 1) {
    for (int part = 0; part < parts; ++part) call(body, part);
    return;
  }
  if (Rehearsal* rehearsal = Rehearsal::current())
    return rehearsal->run(threads, parts, [&](int part) { call(body, part); });
  Errand errand{body, call, parts, Team::own().seats(std::min(threads, parts))};
  const auto size = static_cast<int>(errand.seats.size());
  for (int n = 0; n < size; ++n) errand.seats[n]->next_part.store(n, std::memory_order_relaxed);
  for (const auto& seat : errand.seats.subspan(1)) {
    seat->errand = &errand;
    seat->announce(offered);
  }
  works_alone = true;
  errand.run(0, size);
  works_alone = false;
  for (const auto& seat : errand.seats.subspan(1)) {
    if (!seat->change(offered, idle))
      seat->await(Seat::Side::caller, [](Seat::State state) { return state == idle; });
  }
  if (errand.failure) std::rethrow_exception(errand.failure);
}

int default_threads() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  long count = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  if (count < 1) {
    static const long quota = processor_quota();
    cpu_set_t allowed;
    const bool is_known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
    count =
        std::min<long>(quota, is_known ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency());
  }
  return static_cast<int>(std::clamp<long>(count, 1, max_threads));
}

}  // namespace spool::detail::cpu
