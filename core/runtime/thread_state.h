#pragma once

#include "spool/core/runtime/mode.h"

namespace spool {

class Backend;
class Runtime;

namespace detail {

class Observer;
class TapeContents;

/// What the scopes that are open on a thread have set.
struct ThreadState {
  Scope<Runtime*>* runtime = nullptr;
  Scope<TapeContents*>* tape = nullptr;  // `PauseRecording` opens a scope that holds null
  Scope<Observer*>* observer = nullptr;  // and so does `Bypass`
  Scope<Mode>* mode = nullptr;
  Runtime* default_host_runtime = nullptr;
  int training_tapes = 0;          // open, and not yet played
  bool refuses_addresses = false;  // a layer's own code is running, and is being differentiated
};

/// Null if no scope is open.
template <class T>
T* innermost(const Scope<T*>* scope) {
  return scope != nullptr ? scope->value : nullptr;
}

extern constinit thread_local ThreadState thread_state;

/// Open within `skip_init`, where `uniform`, `normal` and the initializers draw nothing.
extern constinit thread_local Scope<bool>* skipping_init;

Backend& routed_by_observers(Backend& backend);

/// Where calls meant for `backend` go: to an observer's interceptor, while there is one.
inline Backend& routed(Backend& backend) {
  return thread_state.observer == nullptr ? backend : routed_by_observers(backend);
}

/// Says that something other than a tensor has changed which a replayed body may depend on, such
/// as a module's mode. A replay that skips its body runs it again in the next call.
void settings_changed();
/// How often that has been said.
std::uint64_t settings_version();

}  // namespace detail
}  // namespace spool
