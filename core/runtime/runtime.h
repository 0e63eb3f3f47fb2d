#pragma once

#include <memory>
#include <optional>

#include "spool/core/backend/backend.h"
#include "spool/core/runtime/random.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/runtime/timers.h"
#include "spool/core/runtime/workspace.h"

namespace spool {

/// The most threads that one runtime may use.
inline constexpr int max_threads = 1024;

/// For `Runtime`.
struct RuntimeOptions {
  Device device{};          ///< where its tensors are
  std::uint64_t seed = 0;   ///< of its random stream
  int threads = 0;          ///< 0 for OMP_NUM_THREADS, or else the processors that may be used
  bool allow_tf32 = false;  ///< faster, coarser f32 products on a device that has them
};

/// A backend with its memory, random stream, workspace and timers, used by one thread at a time.
/// Each thread has a default one for each device, so small programs never name it.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// That of the innermost `RuntimeScope`, or else this thread's default one for the host.
  static Runtime& current();
  /// The same, among the runtimes of one device. It is what runs a layer on tensors there.
  static Runtime& on(const Device& device);

  /// Under replay it is one that records, so ask again for each use.
  Backend& backend() { return detail::routed(*backend_); }
  /// Where its tensors are.
  const Device& device() const { return backend_->device(); }
  /// Its stream of random numbers.
  Random& random() { return random_; }
  /// The time that its layers take, once these are started.
  Timers& timers() { return timers_; }

  /// How many host threads a call may use.
  int threads() const { return backend_->threads(); }
  /// Changes that, to a number from 1 to `max_threads`.
  void set_threads(int threads);

  /// How much its tensors take.
  MemoryStatistics memory() const;
  /// Starts the peak again from what is in use now.
  void reset_peak_memory();
  /// Gives cached memory back to the system.
  void release_cached_memory();

 private:
  friend class Context;

  std::unique_ptr<Backend> backend_;
  Random random_;
  detail::Workspace workspace_;
  Timers timers_;
};

/// Makes a runtime the current one on this thread while it lives.
class RuntimeScope {
 public:
  [[nodiscard]] explicit RuntimeScope(Runtime& runtime);

 private:
  detail::Scope<Runtime*> scope_;
};

namespace detail {

inline Runtime& runtime_for(const std::optional<Device>& device) {
  return device ? Runtime::on(*device) : Runtime::current();
}

}  // namespace detail
}  // namespace spool
