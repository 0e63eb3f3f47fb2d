#include "spool/core/tape/timing.h"

#include <chrono>

namespace spool::detail {
namespace {

double seconds_now() {
  static const auto origin = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin).count();
}

}  // namespace

TimedCall begin_timing(Runtime& runtime, Pass pass) {
  runtime.backend().synchronize();
  return {.is_backward = pass == Pass::backward,
          .start = seconds_now(),
          .peak_bytes = runtime.memory().peak};
}

void end_timing(Runtime& runtime, const LayerInfo& info, TimedCall call) {
  runtime.backend().synchronize();
  call.seconds = seconds_now() - call.start;
  const MemoryStatistics memory = runtime.memory();
  call.bytes_after = memory.in_use;
  // A call's own temporaries are seen only if they made a new peak.
  call.peak_bytes = memory.peak > call.peak_bytes ? memory.peak : memory.in_use;
  add_call(runtime.timers(), info.name, call);
}

}  // namespace spool::detail
