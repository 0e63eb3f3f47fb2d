// A formula widens a half type to f32 as it reads, so a copy in f32 only costs bytes. Mixed
// precision makes such a copy of every gradient, for the optimizer.

#include <algorithm>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"
#include "spool/core/plan/uses.h"

namespace spool::detail {
namespace {

/// Whether it fills a temporary in f32 from one of a half type that is laid out alike.
bool is_widening(const Plan& plan, const Call& call) {
  if (!is_copy(call)) return false;
  const Access& narrow = call.inputs[0];
  const Access& wide = call.outputs[0];
  const auto is_temporary = [&](const Access& access) {
    return plan.buffers[access.buffer].role == Buffer::Role::temporary;
  };
  return is_half(narrow.dtype()) && wide.dtype() == DType::f32 && is_temporary(narrow) &&
         is_temporary(wide) && narrow.shape() == wide.shape() &&
         narrow.strides() == wide.strides() && is_whole(plan, wide) && is_whole(plan, narrow);
}

}  // namespace

void skip_widenings(Plan& plan) {
  const std::vector<std::vector<BufferUse>> uses = uses_of_buffers(plan);
  std::unordered_map<std::size_t, std::vector<Call>> dropped;
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    if (!is_widening(plan, plan.calls[place])) continue;
    const Access narrow = plan.calls[place].inputs[0];
    const Access wide = plan.calls[place].outputs[0];
    const std::span readers = std::span(uses[wide.buffer]).subspan(1);
    const auto changes_later = [&](const BufferUse& use) { return use.writes && use.call > place; };
    const auto can_read_half = [&](const BufferUse& use) {
      const Call& reader = plan.calls[use.call];
      const Access& read = reader.operand(use.operand);
      return !use.writes && takes_numbers(reader) && is_same(read, wide);
    };
    if (uses[wide.buffer].front().call != place ||
        std::ranges::any_of(uses[narrow.buffer], changes_later) ||
        !std::ranges::all_of(readers, can_read_half))
      continue;
    for (const BufferUse& use : readers) plan.calls[use.call].inputs[use.operand] = narrow;
    dropped[place] = {};
  }
  plan.replace(std::move(dropped));
}

}  // namespace spool::detail
