#pragma once

#include "spool/core/runtime/mode.h"

namespace spool {

class Runtime;

class ShapeSolver;

namespace detail {

class Recording;
struct HeldOutputs;

/// What the scopes that are open on a thread have set.
struct ThreadState {
  Scope<Runtime*>* runtime = nullptr;
  Scope<Recording*>* recording = nullptr;  // a pause is one without a recording
  Scope<Mode>* mode = nullptr;
  Scope<ShapeSolver*>* solver = nullptr;
  Scope<HeldOutputs*>* held = nullptr;
  Runtime* default_host_runtime = nullptr;
  int open_tapes = 0;
};

/// Null if no scope is open.
template <class T>
T* innermost(const Scope<T*>* scope) {
  return scope != nullptr ? scope->value : nullptr;
}

extern constinit thread_local ThreadState thread_state;

}  // namespace detail
}  // namespace spool
