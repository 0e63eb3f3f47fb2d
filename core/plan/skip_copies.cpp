// A product or an attention whose result is only copied somewhere writes it there at once. So the
// gradients of queries, keys and values go straight into that of the tensor they were cut from.

#include <algorithm>
#include <optional>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"
#include "spool/core/plan/uses.h"

namespace spool::detail {
namespace {

/// Whether a device's library takes rows at any distance for the results of this call.
bool writes_rows_anywhere(const Call& call) {
  return (call.is_product() && call.outputs[0].shape().before(-2).count() == 1) ||
         name_of(call.operation).find("attend") != std::string_view::npos;
}

/// Libraries are fast only on rows that start at multiples of 16 bytes.
bool has_aligned_rows(const Access& rows, const Access& /*unused*/) {
  const auto is_aligned = [&](std::int64_t stride) {
    return stride > 0 && stride * size_of(rows.dtype()) % 16 == 0;
  };
  return rows.offset % 16 == 0 && rows.strides()[-1] == 1 &&
         std::all_of(rows.strides().begin(), rows.strides().end() - 1, is_aligned);
}

/// The target of `copy`, with the axes of size 1 that `result` has and a formula's tensors lack.
/// Nothing unless the copy reads exactly that result.
std::optional<Access> as_result(Plan& plan, const Access& result, const Call& copy) {
  const Access& source = copy.inputs[0];
  Access target = copy.outputs[0];
  Shape sizes;
  Strides steps;
  Strides strides;
  for (int axis = 0; axis < result.shape().rank(); ++axis) {
    const bool is_dropped = result.shape()[axis] == 1;
    if (!is_dropped && sizes.rank() == target.shape().rank()) return std::nullopt;
    strides.push_back(is_dropped ? 0 : target.strides()[sizes.rank()]);
    if (is_dropped) continue;
    sizes.push_back(result.shape()[axis]);
    steps.push_back(result.strides()[axis]);
  }
  if (result.shape()[-1] == 1 || source.geometry != plan.geometry(target.dtype(), sizes, steps))
    return std::nullopt;
  target.geometry = plan.geometry(target.dtype(), result.shape(), strides);
  return target;
}

}  // namespace

void skip_copies(Plan& plan) {
  const std::vector<std::vector<BufferUse>> uses = uses_of_buffers(plan);
  std::unordered_map<std::size_t, std::vector<Call>> dropped;
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& copy = plan.calls[place];
    if (!is_copy(copy)) continue;
    const Access& source = copy.inputs[0];
    const Access& target = copy.outputs[0];
    const std::vector<BufferUse>& of_source = uses[source.buffer];
    if (plan.buffers[source.buffer].role != Buffer::Role::temporary || writes_outside(plan, copy) ||
        of_source.size() != 2 || !of_source[0].writes || !is_whole(plan, source) ||
        target.shape().count() < 2)
      continue;
    Call& maker = plan.calls[of_source[0].call];
    Access& result = maker.outputs[of_source[0].operand - maker.inputs.size()];
    if (!writes_rows_anywhere(maker) || result.request != Request::write ||
        !ask(target, target, has_aligned_rows))
      continue;

    const std::vector<BufferUse>& of_target = uses[target.buffer];
    const auto from = [&](std::size_t call) {
      return std::ranges::lower_bound(of_target, call, {}, &BufferUse::call);
    };
    const auto is_in_the_way = [&](const BufferUse& use) {
      return may_overlap(plan.calls[use.call].operand(use.operand), target);
    };
    if (std::any_of(from(of_source[0].call), from(place), is_in_the_way)) continue;
    if (const std::optional<Access> direct = as_result(plan, result, copy)) {
      result = *direct;
      dropped[place] = {};
    }
  }
  plan.replace(std::move(dropped));
}

}  // namespace spool::detail
