// Prints where a CUDA program's time went, kernel by kernel, when it ends. The driver loads this
// library if CUDA_INJECTION64_PATH names it.

#include <cupti.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

// Each later version of this record only adds fields at its end.
using KernelRecord = CUpti_ActivityKernel9;

struct Total {
  double microseconds = 0;
  long launches = 0;
};

struct Totals {
  std::mutex mutex;  // CUPTI delivers records on a thread of its own
  std::map<std::string, Total> by_kernel;
};

/// It is never destroyed, since the last records arrive at exit.
Totals& totals() {
  static Totals& all = *new Totals;
  return all;
}

void give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *size = 8 << 20;
  *buffer = static_cast<std::uint8_t*>(std::aligned_alloc(8, *size));
  *most_records = 0;  // as many as fit
}

void take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*size*/, std::size_t used) {
  const std::lock_guard guard(totals().mutex);
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<const KernelRecord*>(record);
    if (kernel.name == nullptr || kernel.end <= kernel.start) continue;  // it had not finished
    Total& total =
        totals().by_kernel[std::string(kernel.name).substr(0, 70) + ", " +
                           std::to_string(1L * kernel.gridX * kernel.gridY * kernel.gridZ) +
                           " blocks, " + std::to_string(kernel.registersPerThread) + " registers"];
    total.microseconds += static_cast<double>(kernel.end - kernel.start) / 1e3;
    ++total.launches;
  }
  std::free(buffer);
}

void report() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::lock_guard guard(totals().mutex);
  std::vector<std::pair<std::string, Total>> rows(totals().by_kernel.begin(),
                                                  totals().by_kernel.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.microseconds; });
  Total all;
  Total formulas;
  for (const auto& [name, total] : rows) {
    all = {all.microseconds + total.microseconds, all.launches + total.launches};
    if (name.starts_with("formula"))
      formulas = {formulas.microseconds + total.microseconds, formulas.launches + total.launches};
  }
  std::printf("%ld launches took %.0f us; %ld of formulas took %.0f us\n", all.launches,
              all.microseconds, formulas.launches, formulas.microseconds);
  rows.resize(std::min<std::size_t>(rows.size(), 40));
  for (const auto& [name, total] : rows) {
    std::printf("%5.1f%% %7ld x %8.1f us  %s\n", 100 * total.microseconds / all.microseconds,
                total.launches, total.microseconds / static_cast<double>(total.launches),
                name.c_str());
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver calls it by this name
extern "C" int InitializeInjection() {
  CUptiResult result = cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
  if (result == CUPTI_SUCCESS) result = cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  if (result != CUPTI_SUCCESS) std::fprintf(stderr, "CUPTI cannot start: error %d\n", result);
  return static_cast<int>(result == CUPTI_SUCCESS && std::atexit(report) == 0);
}
