#pragma once

#include <algorithm>
#include <cstdint>

#include "spool/backends/cpu/range.h"

namespace spool::detail::cpu {

/// How many threads `work` is worth. Its unit is one simple operation on one element in a vector
/// loop; handing out parts, and the data that then changes caches, cost some 30,000 of those.
constexpr int parts_for(int threads, std::int64_t work) {
  return static_cast<int>(std::clamp<std::int64_t>(work / 65536, 1, threads));
}

void run_parts(int threads, int parts, const void* body, void (*call)(const void* body, int part));

/// Calls `body(part)` once for each part. Part p goes to thread p mod `threads`, of which the
/// caller is the first, unless another thread is free before that one begins it. So parts must not
/// wait for each other. A call from inside a part stays on its thread. The exception of the lowest
/// part that throws is thrown on.
template <class Body>
void for_each_part(int threads, int parts, const Body& body) {
  if (parts == 1) return body(0);
  run_parts(threads, parts, &body,
            [](const void* erased, int part) { (*static_cast<const Body*>(erased))(part); });
}

/// Into how many pieces to cut one thread's share of `work`. Processors differ in speed, if only
/// because of what else they run, and the first to finish takes pieces from the others.
constexpr int pieces_for(std::int64_t work) {
  return static_cast<int>(std::clamp<std::int64_t>(work >> 19, 1, 8));
}

/// Calls `body(n)` for n below `parts` * `pieces`, so that each thread begins with neighbours.
template <class Body>
void for_each_piece(int parts, int pieces, const Body& body) {
  for_each_part(parts, parts * pieces,
                [&](int part) { body(part % parts * pieces + part / parts); });
}

/// Calls `body(range)` on shares of 0 .. `count`, where each item is `work_each` of work.
template <class Body>
void for_each_range(int threads, std::int64_t count, std::int64_t work_each, const Body& body) {
  if (count == 0) return;
  const auto parts =
      static_cast<int>(std::min<std::int64_t>(parts_for(threads, count * work_each), count));
  if (parts == 1) return body(Range{0, count});
  const auto pieces = static_cast<int>(
      std::min<std::int64_t>(pieces_for(count * work_each / parts), count / parts));
  for_each_piece(parts, pieces, [&](int n) { body(share_of(count, n, parts * pieces)); });
}

/// OMP_NUM_THREADS, or else the number of processors that this thread may run on, but no more than
/// the quota of its container.
int default_threads();

}  // namespace spool::detail::cpu
