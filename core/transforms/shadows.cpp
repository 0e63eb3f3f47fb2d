#include "spool/core/transforms/shadows.h"

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/backend/staging.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {

Place without_repeats(Place place, AxisMask axes) {
  for (int axis = 0; axis < place.shape.rank(); ++axis) {
    if (has_axis(axes, axis) && place.strides[axis] == 0 && place.shape[axis] > 1)
      place.shape[axis] = 1;
  }
  return place;
}

int overlapping_axis(const Place& place) {
  if (place.shape.count() == 0) return -1;
  const auto step = [&](int axis) { return std::abs(place.strides[axis]); };
  std::vector<int> axes;
  for (int axis = 0; axis < place.shape.rank(); ++axis) {
    if (place.shape[axis] > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, step);
  std::int64_t reach = 0;
  int before = -1;
  for (const int axis : axes) {
    if (step(axis) <= reach)
      return before >= 0 && place.shape[before] < place.shape[axis] ? before : axis;
    reach += step(axis) * (place.shape[axis] - 1);
    before = axis;
  }
  return -1;
}

Backend& Shadows::backend_of(const Place& place) const {
  return Runtime::on(buffers_[place.buffer].device).backend();
}

Tensor Shadows::read(const Place& place) const {
  if (!place.is_followed() || !shadows_[place.buffer].first.defined()) return {};
  return view::strided(shadows_[place.buffer].first, place.shape, place.strides, place.offset);
}

Tensor Shadows::open(const Place& place) {
  Shadow& shadow = shadows_[place.buffer];
  if (!shadow.first.defined() && sources_.contains(place.buffer))
    shadow = {view::of(sources_.at(place.buffer)()), true};
  if (!shadow.is_owned || shadow.first.dtype() != dtype_of(place)) {
    Backend& backend = backend_of(place);
    const Tensor all = backend.empty({buffers_[place.buffer].count}, dtype_of(place));
    shadow.first.defined() ? copy(backend, view::strided(shadow.first, all.shape(), {1}), all)
                           : copy(backend, 0, all);
    shadow = {all, true};
  }
  return read(place);
}

bool Shadows::takes_whole_term(const Place& place) const {
  return !shadows_[place.buffer].first.defined() && place.offset == 0 &&
         place.shape.count() == buffers_[place.buffer].count && overlapping_axis(place) < 0;
}

std::pair<Tensor, Request> Shadows::open_for_term(const Place& place) {
  if (!takes_whole_term(place)) return {open(place), Request::add};
  shadows_[place.buffer] = {backend_of(place).empty({place.shape.count()}, dtype_of(place)), true};
  return {read(place), Request::write};
}

void Shadows::add(const Place& place, const Tensor& gradient, bool is_owned) {
  if (takes_whole_term(place) &&
      (has_layout(gradient, place.strides, dtype_of(place)) ||
       has_layout(gradient, place.strides, buffers_[place.buffer].dtype))) {
    shadows_[place.buffer] = {view::of(gradient), is_owned};
    return;
  }
  Place distinct = without_repeats(place);
  const int axis = overlapping_axis(distinct);
  if (axis < 0) {
    const auto [target, request] = open_for_term(distinct);
    return copy(backend_of(place), gradient, {target, request});
  }
  for (std::int64_t n = 0; n < place.shape[axis]; ++n) {
    add({place.buffer, place.offset + n * place.strides[axis], place.shape.with(axis, 1),
         place.strides},
        view::slice(gradient, axis, n, 1), false);
  }
}

}  // namespace spool::detail
