// Mixed precision rounds each weight to a half type in every step, just after the step before has
// updated it. This pass notes where that update could write the rounded copy too.

#include <algorithm>
#include <optional>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"
#include "spool/core/plan/uses.h"

namespace spool::detail {
namespace {

bool rounds_a_weight(const Plan& plan, const Call& call) {
  if (!is_copy(call)) return false;
  const Access& weight = call.inputs[0];
  const Access& copy = call.outputs[0];
  return weight.dtype() == DType::f32 && is_half(copy.dtype()) && is_whole(plan, copy) &&
         plan.buffers[weight.buffer].role == Buffer::Role::captured &&
         plan.buffers[copy.buffer].role == Buffer::Role::temporary;
}

/// `of_weight` are the uses of the buffer that call `place` rounds, and `of_copy` of its result.
std::optional<HalfCopy> half_copy_at(Plan& plan, std::size_t place,
                                     const std::vector<BufferUse>& of_weight,
                                     const std::vector<BufferUse>& of_copy) {
  const auto first_write = std::ranges::find_if(of_weight, &BufferUse::writes);
  if (first_write == of_weight.end() || first_write->call < place) return std::nullopt;
  const BufferUse last_write =
      *std::ranges::find_if(of_weight.rbegin(), of_weight.rend(), &BufferUse::writes);

  const Call& cast = plan.calls[place];
  const Call& update = plan.calls[last_write.call];
  const Access& updated = update.operand(last_write.operand);
  if (!update.is_map() || !update.map().is_update || update.may_fail ||
      update.map().formula->has_rows() || update.map().shape != cast.map().shape ||
      update.inputs.size() + update.outputs.size() >= max_operands ||
      updated.request != Request::write || !is_same(updated, cast.inputs[0]))
    return std::nullopt;

  HalfCopy found{place, last_write.call, nullptr, {}};
  for (const BufferUse& use : of_copy) {
    if (use.call == place) continue;
    const bool is_beside_update =
        update.section >= 0 && plan.calls[use.call].section == update.section;
    if (use.writes || use.call < place || use.call >= found.update || is_beside_update)
      return std::nullopt;
    found.readers.emplace_back(use.call, use.operand);
  }
  ir::Program program = update.map().formula->program();
  const int value = program.outputs[last_write.operand - update.inputs.size()];
  program.outputs.push_back(value);
  found.update_and_copy = plan.formula(program);
  return found;
}

}  // namespace

void find_half_copies(Plan& plan) {
  const std::vector<std::vector<BufferUse>> uses = uses_of_buffers(plan);
  std::vector<bool> writes_a_copy(plan.calls.size());
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    if (!rounds_a_weight(plan, call)) continue;
    std::optional<HalfCopy> found =
        half_copy_at(plan, place, uses[call.inputs[0].buffer], uses[call.outputs[0].buffer]);
    if (!found || writes_a_copy[found->update]) continue;
    writes_a_copy[found->update] = true;
    plan.half_copies.push_back(*std::move(found));
  }
}

}  // namespace spool::detail
