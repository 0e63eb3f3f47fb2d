#pragma once

#include <string>
#include <vector>

namespace spool::detail {

class Job;

struct Placement {
  int local_rank = 0;
  int threads = 1;  ///< the same on all ranks, since rounding depends on it
};

/// Where a rank may run.
struct Seat {
  std::string machine;
  std::vector<int> cores;
  int most_threads;
};

/// Each core is shared equally by the ranks that may run on it.
std::vector<Placement> share_cores(const std::vector<Seat>& seats);

/// This rank's. It is an exchange.
Placement find_placement(Job& job);

}  // namespace spool::detail
