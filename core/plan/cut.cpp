#include "spool/core/plan/cut.h"

#include "spool/core/plan/hazards.h"

namespace spool::detail {
namespace {

/// Each part would read all of a right factor; beyond a core's cache, the backend shares it better.
constexpr std::int64_t largest_shared_factor = 512 << 10;

std::int64_t first_of(std::int64_t count, int part, int parts) { return count * part / parts; }

bool comes_out_even(std::int64_t count, int parts) {
  return count >= parts && (count % parts == 0 || count >= 2 * std::int64_t{parts});
}

bool is_cut_along(const Call& call, const Access& access, int axis) {
  const bool is_right_factor = call.is_product() && &access == &call.inputs[1];
  return !(is_right_factor && access.shape().rank() == 2) && access.shape()[axis] > 1;
}

}  // namespace

bool Cut::operator==(const Cut& other) const {
  if (period != other.period || rows != other.rows) return false;
  return irregular && other.irregular ? is_same(*irregular, *other.irregular)
                                      : !irregular && !other.irregular;
}

Bytes Cut::share(int part, int parts) const {
  return {first_of(rows, part, parts) * (period / rows),
          first_of(rows, part + 1, parts) * (period / rows)};
}

std::optional<int> axis_to_cut(const Call& call, int parts) {
  if (call.is_product()) {
    const Access& b = call.inputs[1];
    const bool is_wide = b.shape().rank() == 2 && b.bytes().size() > largest_shared_factor &&
                         b.bytes().size() > call.inputs[0].bytes().size();
    if (is_wide || !comes_out_even(call.outputs[0].shape()[0], parts)) return std::nullopt;
    return 0;
  }
  if (!call.is_map() || call.map().shape->count() == 0) return std::nullopt;
  const Strides& strides = call.outputs[0].strides();
  std::optional<int> best;
  for (int axis = 0; axis < call.map().shape->rank(); ++axis) {
    if (has_axis(call.map().along, axis)) continue;
    if (comes_out_even((*call.map().shape)[axis], parts) &&
        (!best || strides[axis] > strides[*best]))
      best = axis;
    if (call.may_fail) break;  // the rows that a fault counts must stay in order
  }
  return best;
}

std::vector<Cut> cuts_of(Plan& plan, Call& call, int axis, int parts) {
  std::vector<Cut> cuts;
  call.for_each_access([&](const Access& access) {
    Cut& cut = cuts.emplace_back();
    if (!is_cut_along(call, access, axis) || access.strides()[axis] == 0) return;
    // An even cut is the same whatever the size, so that a reshape does not change it.
    const std::int64_t size = access.shape()[axis];
    cut = {size * access.strides()[axis] * size_of(access.dtype()),
           size % parts == 0 ? parts : size};
    const auto keeps_to_rows = [period = cut.period, rows = cut.rows](const Access& first_row,
                                                                      const Access& /*none*/) {
      const std::optional<Bytes> bytes = within_period(first_row, period);
      return bytes && bytes->end <= period / rows;
    };
    if (cut.period <= 0 || !ask(plan.slice(access, axis, 0, size / cut.rows), {}, keeps_to_rows))
      cut = {axis, size, access};
  });
  return cuts;
}

Call share_of_call(Plan& plan, const Call& call, int axis, int part, int parts) {
  const bool is_formula = call.is_map();
  const std::int64_t size = (is_formula ? *call.map().shape : call.outputs[0].shape())[axis];
  const std::int64_t first = first_of(size, part, parts);
  const std::int64_t count = first_of(size, part + 1, parts) - first;
  Call share = call;
  share.for_each_access([&](Access& access) {
    if (is_cut_along(share, access, axis)) access = plan.slice(access, axis, first, count);
  });
  if (!is_formula) return share;

  share = plan.formula_call(*call.map().formula, call.map().shape->with(axis, count),
                            call.map().along, std::move(share.inputs), std::move(share.outputs));
  share.layer = call.layer;
  share.moment = call.moment;
  share.map().is_update = call.map().is_update;
  share.map().first_row = collapse(*call.map().shape, call.map().along).count() / size * first;
  return share;
}

}  // namespace spool::detail
