// The CPU backend's threads.

#include <spool/backends/cpu/parallel.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <thread>

#include "checks.h"

namespace {

using spool::detail::cpu::for_each_part;

bool runs_each_part_once(int threads, int parts) {
  std::vector<std::atomic<int>> runs(parts);
  for_each_part(threads, parts, [&](int part) { ++runs[part]; });
  return std::ranges::all_of(runs, [](const std::atomic<int>& count) { return count == 1; });
}

/// Runs `body` as part 1, and keeps the caller in part 0 until a worker has done that.
void on_a_worker(const std::function<void()>& body) {
  std::atomic<bool> is_done = false;
  for_each_part(2, 2, [&](int part) {
    if (part == 1) {
      body();
      is_done = true;
    }
    while (!is_done) std::this_thread::yield();
  });
}

}  // namespace

TEST_CASE("each part runs once, for several callers at a time") {
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int n = 0; n < 2000; ++n) wrong += runs_each_part_once(1 + n % 4, n % 11) ? 0 : 1;
    });
  }
  callers.clear();
  CHECK_EQ(wrong.load(), 0);
}

TEST_CASE("a worker that has gone to sleep wakes, and rounds as its caller does") {
  on_a_worker([] {});
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  std::fesetround(FE_UPWARD);
  int rounding = 0;
  std::thread::id worker;
  on_a_worker([&] {
    rounding = std::fegetround();
    worker = std::this_thread::get_id();
  });
  std::fesetround(FE_TONEAREST);
  CHECK_EQ(rounding, FE_UPWARD);
  CHECK(worker != std::this_thread::get_id());
}

TEST_CASE("a call from inside a part stays on its thread") {
  std::atomic<int> stayed = 0;
  for_each_part(3, 3, [&](int) {
    const std::thread::id outer = std::this_thread::get_id();
    for_each_part(3, 4, [&](int) { stayed += std::this_thread::get_id() == outer ? 1 : 0; });
  });
  CHECK_EQ(stayed.load(), 12);
}

TEST_CASE("the lowest part's exception is thrown, and the threads stay usable") {
  const auto attempt = [](int threads) {
    for_each_part(threads, 9, [](int part) {
      if (part >= 4) fail("part {} failed", part);
    });
  };
  for (const int threads : {1, 2, 3}) CHECK_REFUSED("part 4 failed", attempt(threads));
  CHECK(runs_each_part_once(3, 9));
}

TEST_CASE("the caller takes the parts of workers that never come, as in the child of a fork") {
  CHECK(runs_each_part_once(3, 7));
  const pid_t child = fork();
  if (child == 0) _exit(runs_each_part_once(3, 7) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK_EQ(status, 0);
}
