#pragma once

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// One operand of one call, numbered as by `Call::operand`.
struct BufferUse {
  std::size_t call;
  std::size_t operand;
  bool writes;
};

/// Those of each buffer, in the order of the calls.
inline std::vector<std::vector<BufferUse>> uses_of_buffers(const Plan& plan) {
  std::vector<std::vector<BufferUse>> uses(plan.buffers.size());
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    for (std::size_t n = 0; n < call.inputs.size() + call.outputs.size(); ++n) {
      if (call.operand(n).has_data())
        uses[call.operand(n).buffer].push_back({place, n, n >= call.inputs.size()});
    }
  }
  return uses;
}

}  // namespace spool::detail
