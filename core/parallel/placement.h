#pragma once

#include <climits>
#include <vector>

namespace spool::detail {

class Job;

struct Placement {
  int local_rank = 0;
  int threads = 1;  ///< the same on all ranks, since rounding depends on it
};

/// Where a rank may run.
struct Seat {
  int machine;
  std::vector<int> cores;
  int most_threads;
  int quota = INT_MAX;  ///< see `processor_quota`
};

/// Each core is shared equally by the ranks that may run on it, and a quota by those of a machine.
std::vector<Placement> share_cores(const std::vector<Seat>& seats);

/// This rank's placement. All ranks must call this together.
Placement find_placement(Job& job);

}  // namespace spool::detail
