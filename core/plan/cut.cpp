#include "spool/core/plan/cut.h"

#include <algorithm>

#include "spool/core/backend/amx.h"
#include "spool/core/plan/hazards.h"

namespace spool::detail {
namespace {

/// Each grain would read all of a right factor; beyond a core's cache, the backend shares it
/// better.
constexpr std::int64_t largest_shared_factor = 512 << 10;
/// For AMX, each grain would also have to convert that factor anew, or have too few rows to use it.
constexpr std::int64_t largest_shared_factor_on_amx = 64 << 10;
/// A grain of an inner axis that is shorter than this wastes what the processor fetches ahead.
constexpr std::int64_t least_run_bytes = 1024;
/// A sum is cut only if each of its results has this many terms in each grain.
constexpr std::int64_t fewest_terms_in_a_grain = 16;

std::int64_t first_of(std::int64_t count, int grain, int grains) { return count * grain / grains; }

bool comes_out_even(std::int64_t count, int grains) {
  return count >= grains && (count % grains == 0 || count >= 2 * std::int64_t{grains});
}

/// The axis of `access` that is cut, or -1.
int axis_of(const Call& call, const Access& access, CutAxis along) {
  if (call.is_product() && access.shape().rank() == 2) {
    if (&access == call.inputs.data()) return along.is_summed ? 1 : 0;
    return along.is_summed == (&access == &call.inputs[1]) ? 0 : -1;
  }
  return access.shape()[along.axis] > 1 ? along.axis : -1;
}

bool can_be_summed_again(const Access& output) {
  return !output.has_data() || output.dtype() == DType::f32 || output.dtype() == DType::f64;
}

std::optional<CutAxis> axis_of_product(const Call& call, int grains) {
  const Access& b = call.inputs[1];
  const Shape& c = call.outputs[0].shape();
  if (c.rank() == 2) {
    const std::int64_t terms = b.shape()[0];
    if (terms >= 16 * std::max(c[0], c[1]) && terms >= fewest_terms_in_a_grain * grains &&
        can_be_summed_again(call.outputs[0]))
      return CutAxis{0, true};
    const bool is_for_amx = b.dtype() != DType::f64 && suits_amx(c[0], terms, c[1]);
    if (b.bytes().size() > (is_for_amx ? largest_shared_factor_on_amx : largest_shared_factor))
      return std::nullopt;
  }
  return comes_out_even(c[0], grains) ? std::optional(CutAxis{}) : std::nullopt;
}

/// Whether all that the formula does is to sum along `axis`, among others.
bool is_plain_sum(const Call& call, int axis, int grains) {
  const operation::Map& map = call.map();
  const std::int64_t terms = map.shape->count() / collapse(*map.shape, map.along).count();
  return map.formula->terms() != nullptr && !call.may_fail &&
         terms >= fewest_terms_in_a_grain * grains && has_axis(map.along, axis) &&
         std::ranges::all_of(call.outputs, can_be_summed_again);
}

}  // namespace

bool Cut::operator==(const Cut& other) const {
  if (period != other.period || rows != other.rows) return false;
  return irregular && other.irregular ? is_same(*irregular, *other.irregular)
                                      : !irregular && !other.irregular;
}

Bytes Cut::share(int grain, int grains) const {
  return {first_of(rows, grain, grains) * (period / rows),
          first_of(rows, grain + 1, grains) * (period / rows)};
}

void join_leading_axes(Plan& plan, Call& call) {
  constexpr std::int64_t enough = 128;
  while (call.is_map() && call.map().shape->rank() > 1) {
    operation::Map& map = call.map();
    const Shape& shape = *map.shape;
    bool can_join = shape[0] < enough && shape.count() > 16384 && !map.formula->has_index() &&
                    has_axis(map.along, 0) == has_axis(map.along, 1);
    call.for_each_access([&](const Access& x) {
      can_join = can_join && x.strides()[0] == x.strides()[1] * shape[1];
    });
    // The last axis stays, so that no grain begins in the middle of it.
    if (!can_join || shape.rank() == 2) return;
    const auto joined = [](const Shape& sizes) {
      return sizes.with(1, sizes[0] * sizes[1]).without(0);
    };
    call.for_each_access([&](Access& x) {
      x.geometry = plan.geometry(x.dtype(), joined(x.shape()), x.strides().without(0));
    });
    map.along >>= 1U;
    map.shape = plan.shape(joined(shape));
  }
}

std::optional<CutAxis> axis_to_cut(const Call& call, int grains) {
  if (call.is_product()) return axis_of_product(call, grains);
  if (!call.is_map() || call.map().shape->count() == 0) return std::nullopt;
  const Shape& shape = *call.map().shape;
  // The largest operand says which axes are outer ones, and an output where several are as large.
  const Access* model = nullptr;
  for (std::size_t n = call.inputs.size() + call.outputs.size(); n-- > 0;) {
    const Access& x = call.operand(n);
    if (x.has_data() && (model == nullptr || x.shape().count() > model->shape().count()))
      model = &x;
  }
  if (model == nullptr) return std::nullopt;
  const Strides& strides = model->strides();
  std::optional<CutAxis> best;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_summed = has_axis(call.map().along, axis);
    if (is_summed && !is_plain_sum(call, axis, grains)) continue;
    const std::int64_t run = shape[axis] / grains * strides[axis] * size_of(model->dtype());
    const bool is_outermost = strides[axis] == 0 || strides[axis] == std::ranges::max(strides);
    if (comes_out_even(shape[axis], grains) && (is_outermost || run >= least_run_bytes) &&
        (!best || strides[axis] > strides[best->axis]))
      best = {axis, is_summed};
    if (call.may_fail) break;  // the rows that a fault counts must stay in order
  }
  return best;
}

std::vector<Cut> cuts_of(Plan& plan, Call& call, CutAxis along, int grains) {
  std::vector<Cut> cuts;
  call.for_each_access([&](const Access& access) {
    Cut& cut = cuts.emplace_back();
    const int axis = axis_of(call, access, along);
    if (axis < 0 || access.strides()[axis] == 0) return;
    // An even cut is the same whatever the size, so that a reshape does not change it.
    const std::int64_t size = access.shape()[axis];
    cut = {size * access.strides()[axis] * size_of(access.dtype()),
           size % grains == 0 ? grains : size};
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

std::int64_t cost_of_a_grain(const Call& call, CutAxis along) {
  constexpr std::int64_t each_call = 3000;
  constexpr std::int64_t each_partial_sum = 24;
  constexpr std::int64_t each_shared_factor = 2;
  if (along.is_summed) return each_call + each_partial_sum * call.outputs[0].shape().count();
  const bool shares_factor = call.is_product() && call.inputs[1].shape().rank() == 2;
  return each_call + (shares_factor ? each_shared_factor * call.inputs[1].shape().count() : 0);
}

std::vector<Call> add_partial_sums(Plan& plan, Call& call, CutAxis along, int grains) {
  std::vector<Call> totals;
  for (Access& output : call.outputs) {
    if (!output.has_data()) continue;
    const Shape shape = call.is_product() ? output.shape().inserted(0, grains)
                                          : output.shape().with(along.axis, grains);
    const Access partial = plan.add_temporary(output.dtype(), shape);
    Call& total = totals.emplace_back(plan.formula_call(
        plan.identity().summed(), shape, 1U << along.axis, {partial.as_input()}, {output}));
    total.map().is_update = call.is_map() && call.map().is_update;
    output = partial;
  }
  return totals;
}

Call share_of_call(Plan& plan, const Call& call, CutAxis along, int grain, int grains) {
  const bool is_formula = call.is_map();
  const Shape& sizes = is_formula ? *call.map().shape : call.inputs[along.is_summed].shape();
  const std::int64_t size = sizes[along.axis];
  const std::int64_t first = first_of(size, grain, grains);
  const std::int64_t count = first_of(size, grain + 1, grains) - first;
  Call share = call;
  share.for_each_access([&](Access& x) {
    if (along.is_summed && x.request != Request::skip) {
      x = plan.slice(x, along.axis, grain, 1);
      if (!is_formula)
        x.geometry = plan.geometry(x.dtype(), x.shape().without(0), x.strides().without(0));
    } else if (const int axis = axis_of(share, x, along); axis >= 0) {
      x = plan.slice(x, axis, first, count);
    }
  });
  if (!is_formula) return share;

  share = plan.formula_call(*call.map().formula, sizes.with(along.axis, count), call.map().along,
                            std::move(share.inputs), std::move(share.outputs));
  share.layer = call.layer;
  share.moment = call.moment;
  share.map().is_update = call.map().is_update;
  share.map().first_row = collapse(sizes, call.map().along).count() / size * first;
  return share;
}

}  // namespace spool::detail
