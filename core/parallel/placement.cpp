#include "spool/core/parallel/placement.h"

#include <sched.h>

#include <algorithm>
#include <sstream>

#include "spool/core/backend/processor_quota.h"
#include "spool/core/parallel/job.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail {
namespace {

/// This rank's seat as text, to send to rank 0.
std::string own_seat(int machine) {
  std::string text =
      fmt::format("{} {} {}", machine, Runtime::on(Device()).threads(), processor_quota());
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores)) text += fmt::format(" {}", core);
  }
  return text;
}

Seat seat_from(const std::string& text) {
  Seat seat{};
  std::istringstream stream(text);
  stream >> seat.machine >> seat.most_threads >> seat.quota;
  for (int core = 0; stream >> core;) seat.cores.push_back(core);
  return seat;
}

}  // namespace

std::vector<Placement> share_cores(const std::vector<Seat>& seats) {
  std::map<std::pair<int, int>, int> users;
  std::map<int, int> ranks_on;
  for (const Seat& seat : seats) {
    ++ranks_on[seat.machine];
    for (const int core : seat.cores) ++users[{seat.machine, core}];
  }
  int threads = max_threads;
  for (const Seat& seat : seats) {
    double share = 1e-6;  // against rounding
    for (const int core : seat.cores) share += 1.0 / users[{seat.machine, core}];
    threads = std::min(
        {threads, seat.most_threads, static_cast<int>(share), seat.quota / ranks_on[seat.machine]});
  }
  threads = std::max(threads, 1);
  std::map<int, int> seated;
  std::vector<Placement> placements;
  placements.reserve(seats.size());
  for (const Seat& seat : seats) placements.push_back({seated[seat.machine]++, threads});
  return placements;
}

Placement find_placement(Job& job) {
  std::vector<Seat> seats;
  for (const std::string& text : job.hosts().gather(own_seat(job.hosts().machine())))
    seats.push_back(seat_from(text));
  std::vector<Placement> placements = share_cores(seats);
  placements.resize(job.count());
  job.hosts().broadcast(std::as_writable_bytes(std::span(placements)));
  return placements[job.rank()];
}

}  // namespace spool::detail
