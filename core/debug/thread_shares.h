#pragma once

#include <cstdint>
#include <functional>

namespace spool {

/// How some work on the CPU divides among the threads of its runtime.
struct ThreadShares {
  double serial_seconds = 0;   ///< of what one thread does while the others wait
  double shared_seconds = 0;   ///< of the rest, summed over the threads
  double busiest_seconds = 0;  ///< of the thread that the others would wait for at each meeting
  std::int64_t meetings = 0;   ///< how often the threads would wait for each other
};

/// Calls `work`, but runs the threads' parts of it one after another, and times each. So a runtime
/// may have more threads than the machine has cores. It cannot show that cores share caches and
/// memory, nor what a meeting costs.
ThreadShares rehearse_threads(const std::function<void()>& work);

}  // namespace spool
