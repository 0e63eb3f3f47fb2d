#include "spool/core/runtime/thread_state.h"

#include <atomic>

namespace spool::detail {
namespace {

std::atomic<std::uint64_t> settings_changes = 0;

}  // namespace

constinit thread_local ThreadState thread_state;

void settings_changed() { ++settings_changes; }
std::uint64_t settings_version() { return settings_changes; }

}  // namespace spool::detail
