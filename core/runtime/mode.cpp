#include "spool/core/runtime/mode.h"

#include "spool/core/runtime/thread_state.h"

namespace spool {

using detail::thread_state;

Mode current_mode() {
  if (thread_state.mode != nullptr) return thread_state.mode->value;
  return thread_state.training_tapes > 0 ? Mode::training : Mode::test;
}

ModeScope::ModeScope(Mode mode) : scope_(thread_state.mode, mode) {}

}  // namespace spool
