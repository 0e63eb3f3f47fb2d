#pragma once

// What turns a recording into a plan. Each pass is in the file of its name, takes time in
// proportion to the calls, and depends on no address, so equal recordings round alike.

#include "spool/core/replay/plan.h"

namespace spool::detail {

struct PassOptions {
  std::int64_t live_bytes = 0;  // the most that the body holds without replay
  int lanes = 1;
};

/// Lays all temporaries out in buffer 0.
void plan_memory(Plan& plan);

/// Runs them all.
inline void optimize(Plan& plan, const PassOptions& /*options*/) { plan_memory(plan); }

}  // namespace spool::detail
