#pragma once

#include <cstdint>
#include <optional>

#include "spool/core/runtime/mode.h"

namespace spool {

class Runtime;
class RuntimeScope;
class ShapeSolver;

namespace detail {

class Recording;
struct HeldOutputs;

/// What the scopes that are open on a thread have set.
struct ThreadState {
  Runtime* runtime = nullptr;
  const RuntimeScope* runtime_scope = nullptr;
  Recording* recording = nullptr;  // null while paused
  int open_tapes = 0;
  std::optional<Mode> mode;
  ShapeSolver* solver = nullptr;
  HeldOutputs* held = nullptr;
};

extern constinit thread_local ThreadState thread_state;

}  // namespace detail
}  // namespace spool
