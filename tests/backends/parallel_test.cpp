// The CPU backend's threads.

#include <spool/backends/cpu/parallel.h>
#include <spool/core/backend/processor_quota.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <climits>
#include <fstream>
#include <map>
#include <thread>

#include "checks.h"
#include "core/folder.h"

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
  std::vector<std::thread> callers(3);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int n = 0; n < 2000; ++n) wrong += runs_each_part_once(1 + n % 4, n % 11) ? 0 : 1;
    });
  }
  for (std::thread& caller : callers) caller.join();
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

TEST_CASE("the child of a fork gets workers of its own") {
  CHECK(runs_each_part_once(3, 7));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // without a worker, the next line waits for ever
    on_a_worker([] {});
    _exit(runs_each_part_once(3, 7) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK_EQ(status, 0);
}

TEST_CASE("the quota of processors is the least of all enclosing control groups") {
  const auto quota = [](const std::string& groups,
                        const std::map<std::string, std::string>& files) {
    const Folder folder;
    const auto write = [&](const std::string& name, const std::string& text) {
      const auto path = std::filesystem::path(folder.root) / name;
      std::filesystem::create_directories(path.parent_path());
      std::ofstream(path) << text << '\n';
    };
    write("proc/self/cgroup", groups);
    for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
    return detail::processor_quota(folder.root);
  };
  CHECK_EQ(quota("0::/", {{"cpu.max", "200000 100000"}}), 2);
  CHECK_EQ(quota("0::/", {{"cpu.max", "50000 100000"}}), 1);
  CHECK_EQ(quota("0::/", {{"cpu.max", "max 100000"}}), INT_MAX);
  CHECK_EQ(quota("0::/", {{"cpu.max", "5 0"}}), INT_MAX);
  CHECK_EQ(quota("", {}), INT_MAX);
  CHECK_EQ(quota("0::/a/b:c", {{"a/cpu.max", "250000 100000"}, {"a/b:c/cpu.max", "8000 1000"}}), 3);
  CHECK_EQ(quota("0::/a", {{"b/cpu.max", "100000 100000"}}), INT_MAX);

  const std::string version_1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/a\n0::/";
  const auto limit = [](const std::string& group, const std::string& microseconds) {
    return std::map<std::string, std::string>{{group + "/cpu.cfs_quota_us", microseconds},
                                              {group + "/cpu.cfs_period_us", "100000"}};
  };
  CHECK_EQ(quota(version_1, limit("cpu", "400000")), 4);
  CHECK_EQ(quota(version_1, limit("cpu/docker/a", "300000")), 3);
  CHECK_EQ(quota(version_1, limit("cpu/other", "300000")), INT_MAX);
  CHECK_EQ(quota(version_1, limit("cpu", "-1")), INT_MAX);
}
