#pragma once

#include "spool/core/layer/info.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail {

enum class Pass : std::uint8_t { forward, backward };

TimedCall begin_timing(Runtime& runtime, Pass pass);
void end_timing(Runtime& runtime, const LayerInfo& info, TimedCall call);

template <class Step>
void timed(Runtime& runtime, const LayerInfo& info, Pass pass, Step step) {
  if (!runtime.timers().running()) return step();
  const TimedCall call = begin_timing(runtime, pass);
  step();
  end_timing(runtime, info, call);
}

}  // namespace spool::detail
