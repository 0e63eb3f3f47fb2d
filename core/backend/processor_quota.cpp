#include "spool/core/backend/processor_quota.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>

namespace spool::detail {
namespace {

/// One group's limit. Version 2 of cgroups has "QUOTA PERIOD" or "max PERIOD" in cpu.max. Version 1
/// has a file for each number, and -1 for no limit.
std::int64_t quota_of_group(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

}  // namespace

int processor_quota(const std::filesystem::path& root) {
  std::int64_t least = INT_MAX;
  // Each line is ID:CONTROLLERS:PATH. Version 2 names no controllers.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // The groups above count too. A container may see its own group as the topmost folder.
    std::filesystem::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    least = std::min(least, quota_of_group(group));
    for (const auto& name : std::filesystem::path(path).relative_path())
      least = std::min(least, quota_of_group(group /= name));
  }
  return static_cast<int>(least);
}

}  // namespace spool::detail
