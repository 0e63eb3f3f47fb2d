#include "spool/core/replay/cut.h"

#include "spool/core/replay/hazards.h"

namespace spool::detail {
namespace {

/// Each lane would read all of a right factor; beyond a core's cache, the backend shares it better.
constexpr std::int64_t largest_shared_factor = 512 << 10;

std::int64_t first_of(std::int64_t count, int lane, int lanes) { return count * lane / lanes; }

bool comes_out_even(std::int64_t count, int lanes) {
  return count >= lanes && (count % lanes == 0 || count >= 2 * std::int64_t{lanes});
}

bool is_cut_along(const Call& call, const Access& access, int axis) {
  const bool is_right_factor = call.kind == Call::Kind::matmul && &access == &call.inputs[1];
  return !(is_right_factor && access.shape().rank() == 2) && access.shape()[axis] > 1;
}

}  // namespace

Bytes Cut::share(int lane, int lanes) const {
  return {first_of(rows, lane, lanes) * (period / rows),
          first_of(rows, lane + 1, lanes) * (period / rows)};
}

std::optional<int> axis_to_cut(const Call& call, int lanes) {
  if (call.kind == Call::Kind::matmul) {
    const Access& b = call.inputs[1];
    const bool is_wide = b.shape().rank() == 2 && b.bytes().size() > largest_shared_factor &&
                         b.bytes().size() > call.inputs[0].bytes().size();
    if (is_wide || !comes_out_even(call.outputs[0].shape()[0], lanes)) return std::nullopt;
    return 0;
  }
  if (call.kind != Call::Kind::formula || call.shape->count() == 0) return std::nullopt;
  const Strides& strides = call.outputs[0].strides();
  std::optional<int> best;
  for (int axis = 0; axis < call.shape->rank(); ++axis) {
    if (has_axis(call.along, axis)) continue;
    if (comes_out_even((*call.shape)[axis], lanes) && (!best || strides[axis] > strides[*best]))
      best = axis;
    if (call.may_fail) break;  // the rows that a fault counts must stay in order
  }
  return best;
}

std::vector<Cut> cuts_of(Plan& plan, Call& call, int axis, int lanes) {
  std::vector<Cut> cuts;
  call.for_each_access([&](const Access& access) {
    Cut& cut = cuts.emplace_back();
    if (!is_cut_along(call, access, axis) || access.strides()[axis] == 0) return;
    // An even cut is the same whatever the size, so that a reshape does not change it.
    const std::int64_t size = access.shape()[axis];
    cut = {size * access.strides()[axis] * size_of(access.dtype()),
           size % lanes == 0 ? lanes : size};
    const std::optional<Bytes> first_row =
        cut.period > 0 ? within_period(plan.slice(access, axis, 0, size / cut.rows), cut.period)
                       : std::nullopt;
    if (!first_row || first_row->end > cut.period / cut.rows)
      cut = {axis, size, access.geometry, access.offset};
  });
  return cuts;
}

Call share_of_call(Plan& plan, const Call& call, int axis, int lane, int lanes) {
  const bool is_formula = call.kind == Call::Kind::formula;
  const std::int64_t size = (is_formula ? *call.shape : call.outputs[0].shape())[axis];
  const std::int64_t first = first_of(size, lane, lanes);
  const std::int64_t count = first_of(size, lane + 1, lanes) - first;
  Call share = call;
  share.for_each_access([&](Access& access) {
    if (is_cut_along(share, access, axis)) access = plan.slice(access, axis, first, count);
  });
  if (!is_formula) return share;

  share = plan.formula_call(*call.formula, call.shape->with(axis, count), call.along,
                            std::move(share.inputs), std::move(share.outputs));
  share.layer = call.layer;
  share.is_update = call.is_update;
  share.first_row = collapse(*call.shape, call.along).count() / size * first;
  return share;
}

}  // namespace spool::detail
