#include "spool/core/debug/thread_shares.h"

#include "spool/core/backend/rehearsal.h"

namespace spool {

ThreadShares rehearse_threads(const std::function<void()>& work) {
  detail::Rehearsal rehearsal;
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> all = std::chrono::steady_clock::now() - start;
  return {all.count() - rehearsal.shared_seconds, rehearsal.shared_seconds,
          rehearsal.busiest_seconds, rehearsal.meetings};
}

}  // namespace spool
