// A launch takes the longest of 2 us, its bytes at 3 TB/s, and its products at 700 TFLOP/s in a
// half type, 350 in TF32 or 50 otherwise. It moves each of its tensors once, whatever a cache
// holds. A call of a library counts as one launch, and launches never overlap.

#include <spool/core/debug/launches.h>

#include <algorithm>
#include <map>

#include "bench/untimed.h"

namespace bench {
namespace {

struct Cost {
  std::int64_t launches = 0;
  double bytes = 0;
  double microseconds = 0;
};

double microseconds_of(const DeviceLaunch& launch, bool allows_tf32) {
  const bool takes_tf32 = allows_tf32 && launch.dtype == DType::f32;
  const double rate = is_half(launch.dtype) ? 700e6 : (takes_tf32 ? 350e6 : 50e6);
  return std::max({2.0, static_cast<double>(launch.bytes) / 3e6, launch.operations / rate});
}

}  // namespace

void run_cost(const std::string& name, const Options& options) {
  const Backend& backend = Runtime::current().backend();
  if (backend.device().is_host())
    fail("--mode cost needs --device cuda; `./run cost` gives it one without a GPU");

  ReplayedTraining training(name, options);
  // The first steps make the plan and its graphs.
  for (int n = 0; n < 2; ++n) training.step();

  std::map<std::string, Cost> by_kind;
  for (const DeviceLaunch& launch : list_launches([&] { training.step(); })) {
    for (Cost* sum : {&by_kind["all"], &by_kind[launch.kind]}) {
      ++sum->launches;
      sum->bytes += static_cast<double>(launch.bytes);
      sum->microseconds += microseconds_of(launch, backend.allows_tf32());
    }
  }
  std::vector<std::pair<std::string, Cost>> sorted(by_kind.begin(), by_kind.end());
  std::ranges::sort(sorted, {},
                    [](const auto& row) { return std::pair(-row.second.microseconds, row.first); });
  for (const auto& [kind, cost] : sorted) {
    fmt::print(
        R"({{"workload": "{}", "kind": "{}", "launches": {}, "gb": {:.3f}, "best_ms": {:.3f}, "share": {:.2f}}})"
        "\n",
        name, kind, cost.launches, cost.bytes / 1e9, cost.microseconds / 1e3,
        cost.microseconds / by_kind["all"].microseconds);
  }
  std::fflush(stdout);
}

}  // namespace bench
