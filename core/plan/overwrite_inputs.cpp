// A formula writes its result over an input that nothing reads later. Those lines are in the cache
// already, whereas the processor would fetch new ones only to overwrite them.

#include <algorithm>
#include <numeric>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"
#include "spool/core/plan/uses.h"

namespace spool::detail {

void overwrite_inputs(Plan& plan) {
  const std::vector<std::vector<BufferUse>> uses = uses_of_buffers(plan);
  std::vector<int> homes(plan.buffers.size());
  std::iota(homes.begin(), homes.end(), 0);
  const auto is_whole_temporary = [&](const Access& x) {
    return x.has_data() && x.variable == nullptr && x.offset == 0 && is_whole(plan, x) &&
           plan.buffers[x.buffer].role == Buffer::Role::temporary;
  };
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    // A call that fails is run again to find out why, so its inputs must stay.
    if (!call.is_map() || call.may_fail || call.map().formula->has_rows()) continue;
    std::vector<Access> spare;
    for (const Access& input : call.inputs) {
      if (!is_whole_temporary(input) || input.shape() != *call.map().shape) continue;
      const std::vector<BufferUse>& all = uses[input.buffer];
      if (all.size() > 1 && all.back().call == place && all[all.size() - 2].call < place)
        spare.push_back(input);
    }
    for (const Access& output : call.outputs) {
      if (!is_whole_temporary(output) || uses[output.buffer][0].call != place) continue;
      const auto found = std::ranges::find(spare, output.geometry, &Access::geometry);
      if (found == spare.end()) continue;
      homes[output.buffer] = homes[found->buffer];
      spare.erase(found);
    }
  }
  for (Call& call : plan.calls)
    call.for_each_access([&](Access& access) { access.buffer = homes[access.buffer]; });
}

}  // namespace spool::detail
