#pragma once

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// Hears what a device's backend launches, for `list_launches`.
class LaunchListener {
 public:
  virtual ~LaunchListener() = default;

  /// One launch, which reads or writes each of these tensors once. Null ones do not count.
  virtual void launched(List<const Tensor*> tensors) = 0;

  /// The launches between these two are for a plan's call, or for formulas of which it is the
  /// first.
  virtual void before_call() = 0;
  virtual void after_call(const Call& call) = 0;
};

/// While there is one, this thread's plans run launch by launch, and not as graphs.
inline thread_local LaunchListener* launch_listener = nullptr;

}  // namespace spool::detail
