#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>
#include <vector>

namespace spool::detail {

/// For `rehearse_threads`. While one lives, its thread runs all parts itself, and times each.
class Rehearsal {
 public:
  Rehearsal() : outer_(std::exchange(current(), this)) {}
  ~Rehearsal() { current() = outer_; }
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  static Rehearsal*& current() {
    thread_local Rehearsal* innermost = nullptr;
    return innermost;
  }

  /// Each part counts for the thread that would be free first.
  template <class Body>
  void run(int threads, int parts, const Body& body) {
    if (is_in_a_part_) {
      for (int part = 0; part < parts; ++part) body(part);
      return;
    }
    using Clock = std::chrono::steady_clock;
    std::vector<double> busy(threads);
    is_in_a_part_ = true;
    for (int part = 0; part < parts; ++part) {
      const Clock::time_point start = Clock::now();
      body(part);
      const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
      *std::ranges::min_element(busy) += seconds;
      shared_seconds += seconds;
    }
    is_in_a_part_ = false;
    busiest_seconds += std::ranges::max(busy);
    ++meetings;
  }

  double shared_seconds = 0;   ///< of all parts
  double busiest_seconds = 0;  ///< of the thread that each meeting would wait for
  std::int64_t meetings = 0;

 private:
  Rehearsal* outer_;
  bool is_in_a_part_ = false;
};

}  // namespace spool::detail
