#pragma once

// What a device's backend has launched, from which spool-bench works out what a step costs.

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "spool/core/plan/plan.h"

namespace spool::detail {

struct LaunchLog {
  /// The launches that one call of a plan led to, or several formulas that it stands for.
  struct Entry {
    std::optional<Call> call;         ///< none for what a routine does besides its plan's calls
    std::vector<std::int64_t> bytes;  ///< that each reads and writes
  };

  /// From now on, launches are for this call.
  void begin(std::optional<Call> call) { entries.push_back({std::move(call), {}}); }

  /// One launch, which reads or writes each of these tensors once. Null ones do not count.
  void add(List<const Tensor*> tensors) {
    std::int64_t& total = entries.back().bytes.emplace_back();
    for (const Tensor* tensor : tensors) {
      if (tensor != nullptr && tensor->has_data()) total += bytes_of(*tensor);
    }
  }

  /// An element that a view repeats, as by broadcasting or in overlapping windows, counts once.
  static std::int64_t bytes_of(const Tensor& tensor) {
    std::int64_t elements = 1;
    std::int64_t reach = 1;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.strides()[axis] != 0) elements *= tensor.size(axis);
      reach += std::abs(tensor.strides()[axis]) * (tensor.size(axis) - 1);
    }
    return tensor.count() == 0 ? 0 : std::min(elements, reach) * size_of(tensor.dtype());
  }

  std::vector<Entry> entries = {{}};
};

inline thread_local LaunchLog* launch_log = nullptr;

/// While it lives, this thread's plans on CUDA run launch by launch, and are written down in `log`.
class LoggingLaunches {
 public:
  explicit LoggingLaunches(LaunchLog& log) : before_(std::exchange(launch_log, &log)) {}
  ~LoggingLaunches() { launch_log = before_; }
  LoggingLaunches(const LoggingLaunches&) = delete;
  LoggingLaunches& operator=(const LoggingLaunches&) = delete;

 private:
  LaunchLog* before_;
};

}  // namespace spool::detail
