#pragma once

#include <hwy/base.h>

#if HWY_IS_ASAN
#include <sanitizer/asan_interface.h>
#endif

#include "spool/core/plan/plan.h"

namespace spool::detail::cpu {

#if HWY_IS_ASAN

/// A plan's temporaries lie side by side in one block, where AddressSanitizer would not see a
/// kernel run from one into the next. So while this lives, all of the block is poisoned.
class PoisonedBlock {
 public:
  explicit PoisonedBlock(const Tensor& block) : block_(block) {
    ASAN_POISON_MEMORY_REGION(block.address(), block.count());
  }
  ~PoisonedBlock() { ASAN_UNPOISON_MEMORY_REGION(block_.address(), block_.count()); }

  /// Calls `run` with only the operands of these calls open. An exchange between ranks goes on
  /// after its call, so its operands stay open until another call has used them.
  template <class Run>
  void with_open(std::span<const Call> calls, const Run& run) const {
    mark(calls, __asan_unpoison_memory_region);
    run();
    if (!calls.front().is_ordered()) mark(calls, __asan_poison_memory_region);
  }

 private:
  void mark(std::span<const Call> calls, void (*set)(const volatile void*, std::size_t)) const {
    for (const Call& call : calls) {
      for (std::size_t n = 0; n < call.inputs.size() + call.outputs.size(); ++n) {
        const Access& access = call.operand(n);
        if (access.buffer != 0) continue;
        const Bytes reach = access.geometry->reach;
        set(static_cast<std::byte*>(block_.address()) + access.offset_now() + reach.begin,
            reach.size());
      }
    }
  }

  const Tensor& block_;
};

#else

/// It does something only under AddressSanitizer.
struct PoisonedBlock {
  explicit PoisonedBlock(const Tensor& /*block*/) {}
  template <class Run>
  void with_open(std::span<const Call> /*calls*/, const Run& run) const {
    run();
  }
};

#endif

}  // namespace spool::detail::cpu
