#pragma once

#include <functional>
#include <string>
#include <vector>

#include "spool/core/tensor/dtype.h"

namespace spool {

/// One kernel that a GPU was given, or one call of a library.
struct DeviceLaunch {
  /// The method of `Backend` that a plan's call stands for, "update" for an optimizer's formulas,
  /// or "other" for work outside a plan.
  std::string kind;
  std::int64_t bytes = 0;  ///< of the tensors that it reads, plus those that it writes
  /// The multiplications and additions in the products of a plan's call. They are all put down to
  /// the launch of that call which moves most.
  double operations = 0;
  DType dtype = DType::f32;  ///< of the factors of those products
};

/// Calls `work`, and lists what this thread has launched on GPUs meanwhile. A replayed plan then
/// makes its graph's launches one by one. The list is empty for work on the CPU.
std::vector<DeviceLaunch> list_launches(const std::function<void()>& work);

}  // namespace spool
