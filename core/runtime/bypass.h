#pragma once

#include "spool/core/runtime/thread_state.h"

namespace spool::detail {

/// While it lives, no observer hears anything, so work is done at once even within a replayed body.
/// It is for making lasting state out of nothing: the body's own tensors have no values yet. A
/// `Backend&` from before it began is still the observer's, so ask the runtime again.
class Bypass {
 public:
  [[nodiscard]] Bypass() : scope_(thread_state.observer, nullptr) {}

 private:
  Scope<Observer*> scope_;
};

}  // namespace spool::detail
