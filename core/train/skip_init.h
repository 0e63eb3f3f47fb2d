#pragma once

#include <utility>

#include "spool/core/runtime/thread_state.h"

namespace spool {

/// `M(arguments...)`, for a module that is about to be loaded. Meanwhile `uniform`, `normal` and
/// the initializers draw nothing, and return whatever their memory held before.
template <class M, class... Arguments>
M skip_init(Arguments&&... arguments) {
  const detail::Scope<bool> skipping(detail::skipping_init, true);
  return M(std::forward<Arguments>(arguments)...);
}

}  // namespace spool
