#pragma once

#include <algorithm>
#include <cstdint>

namespace spool::detail::cpu {

struct Range {
  std::int64_t begin;
  std::int64_t end;
};

/// Share `part` of `parts` nearly equal shares of 0 .. `count`.
constexpr Range share_of(std::int64_t count, int part, int parts) {
  const auto edge = [&](int n) {
    return count / parts * n + std::min<std::int64_t>(n, count % parts);
  };
  return {edge(part), edge(part + 1)};
}

/// How many threads `work` is worth. Its unit is one simple operation on one element in a vector
/// loop; a parallel region costs as much as some 30,000 of those.
constexpr int parts_for(int threads, std::int64_t work) {
  return static_cast<int>(std::clamp<std::int64_t>(work / 65536, 1, threads));
}

void run_parts(int threads, int parts, const void* body, void (*call)(const void* body, int part));

/// Calls `body(part)` for each part, on OpenMP's threads. The division of work does not depend on
/// how many threads OpenMP grants, so neither do the results. An exception is thrown on outside.
template <class Body>
void for_each_part(int threads, int parts, const Body& body) {
  if (parts == 1) return body(0);
  run_parts(threads, parts, &body,
            [](const void* erased, int part) { (*static_cast<const Body*>(erased))(part); });
}

/// Calls `body(range)` on shares of 0 .. `count`, where each item is `work_each` of work.
template <class Body>
void for_each_range(int threads, std::int64_t count, std::int64_t work_each, const Body& body) {
  if (count == 0) return;
  const auto parts =
      static_cast<int>(std::min<std::int64_t>(parts_for(threads, count * work_each), count));
  for_each_part(threads, parts, [&](int part) { body(share_of(count, part, parts)); });
}

int default_threads();

/// oneDNN takes its thread count from OpenMP's setting for the calling thread. This sets that, and
/// puts the host program's back.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int outer_;
};

}  // namespace spool::detail::cpu
