#include "spool/core/runtime/thread_state.h"

namespace spool::detail {

constinit thread_local ThreadState thread_state;

}  // namespace spool::detail
