#include "spool/core/runtime/mode.h"

#include "spool/core/runtime/thread_state.h"

namespace spool {

using detail::thread_state;

Mode current_mode() {
  return thread_state.mode.value_or(thread_state.open_tapes > 0 ? Mode::training : Mode::test);
}

ModeScope::ModeScope(Mode mode) : outer_(thread_state.mode) { thread_state.mode = mode; }
ModeScope::~ModeScope() { thread_state.mode = outer_; }

}  // namespace spool
