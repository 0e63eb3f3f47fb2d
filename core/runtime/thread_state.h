#pragma once

#include <string_view>

#include "spool/core/runtime/mode.h"

namespace spool {

class Backend;
class Runtime;
class ShapeSolver;

namespace detail {

class Recorder;
class Recording;
struct HeldOutputs;

/// What the scopes that are open on a thread have set.
struct ThreadState {
  Scope<Runtime*>* runtime = nullptr;
  Scope<Recording*>* recording = nullptr;  // a pause is one without a recording
  Scope<Recorder*>* recorder = nullptr;
  Scope<Mode>* mode = nullptr;
  Scope<bool>* finite_check = nullptr;
  Scope<ShapeSolver*>* solver = nullptr;
  Scope<HeldOutputs*>* held = nullptr;
  // For a backend that finds faults only later.
  Scope<std::string_view>* layer = nullptr;  // its name goes in front of the error
  Scope<bool>* update = nullptr;             // an optimizer's step, which a fault must stop
  Runtime* default_host_runtime = nullptr;
  int open_tapes = 0;
};

/// Null if no scope is open.
template <class T>
T* innermost(const Scope<T*>* scope) {
  return scope != nullptr ? scope->value : nullptr;
}

extern constinit thread_local ThreadState thread_state;

Backend& recorder_for(Backend& backend);

/// Where calls meant for `backend` go: to replay's recorder, while there is one.
inline Backend& routed(Backend& backend) {
  return thread_state.recorder == nullptr ? backend : recorder_for(backend);
}

/// Says that something other than a tensor has changed which a replayed body may depend on, such
/// as a module's mode. Each body is then recorded again before its next run.
void settings_changed();

}  // namespace detail
}  // namespace spool
