#pragma once

#include <string_view>

#include "spool/core/scope.h"

namespace spool::detail {

/// The names of the layers whose calls are under way on this thread. A backend that finds a fault
/// only later, as a device or a plan does, notes them for its error.
extern constinit thread_local Scope<std::string_view>* running_layer;

}  // namespace spool::detail
