#include <algorithm>

#include "spool/layers/authoring.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

/// The base of a layer that gives `Derived::part(x)`, a view of some of its input.
template <class Derived>
struct Part {
  Tensor part_of(const Tensor& x) const { return static_cast<const Derived&>(*this).part(x); }

  void infer(Inference& c) const { c.output(part_of(c.input()).shape(), c.input().dtype()); }
  void keep(Keep& /*nothing*/) const {}
  void forward(Forward& c) const { c.set_output(0, part_of(c.input())); }
  void backward(Backward& c) const {
    const Destination dx = c.partial_input_grad();
    c.copy(c.output_grad(), dx.with(part_of(dx.tensor())));
  }
};

struct Slice : Part<Slice>, SliceOptions {
  static constexpr LayerInfo info = {
      .name = "slice", .description = "A view of start:end:step along one axis, as in Python."};
  void declare(Fields& f) {
    f("axis", axis, "The axis to cut.");
    f("start", start, "The first position. A negative one counts from the end.");
    f("end", end, "The position after the last, likewise.");
    f("step", step, "The distance between positions.", {.min = 1});
  }

  static std::int64_t clamped(std::int64_t position, std::int64_t size) {
    return std::clamp<std::int64_t>(position < 0 ? position + size : position, 0, size);
  }
  std::int64_t count_in(std::int64_t size) const {
    const std::int64_t span = clamped(end, size) - clamped(start, size);
    return span > 0 ? (span - 1) / step + 1 : 0;
  }
  Tensor part(const Tensor& x) const {
    return view::slice(x, axis, clamped(start, x.size(axis)), count_in(x.size(axis)), step);
  }

  void solve(Solving& c) const {
    Shape& x = c.input();
    Shape& y = c.output(0, x.rank());
    c.same_but_axis(x, y, axis);
    if (x[axis] != unknown) c.is(y[axis], count_in(x[axis]));
  }
};

struct Select : Part<Select> {
  static constexpr LayerInfo info = {
      .name = "select", .description = "A view of one position along an axis, without that axis."};
  int axis = 0;
  std::int64_t index = 0;
  void declare(Fields& f) {
    f("axis", axis, "The axis to remove.");
    f("index", index, "The position. A negative one counts from the end.", {.required = true});
  }

  Tensor part(const Tensor& x) const {
    return view::select(x, axis,
                        index < 0 && index >= -x.size(axis) ? index + x.size(axis) : index);
  }

  void solve(Solving& c) const {
    Shape& x = c.input(0, 1);
    c.same_without_axis(x, c.output(0, x.rank() - 1), axis);
  }
};

struct SliceScatter {
  static constexpr LayerInfo info = {
      .name = "slice_scatter",
      .description = "data with start:end:step along one axis replaced by values, broadcast.",
      .inputs = {Port("data").in_place(), "values"},
  };
  Slice slice{};
  void declare(Fields& f) { slice.declare(f); }

  void infer(Inference& c) const {
    c.expect_dtype(1, c.input(0).dtype());
    const Shape part = slice.part(c.input(0)).shape();
    const Shape& values = c.input(1).shape();
    if (!broadcasts_to(values, part))
      fail("values {} do not broadcast to the slice {}", values, part);
    c.output_like(c.input(0));
  }
  void solve(Solving& c) const { c.same_as_input(); }
  void keep(Keep& /*nothing*/) const {}

  void forward(Forward& c) const {
    if (!detail::shares_storage(c.output(), c.input(0))) c.copy(c.input(0), c.output());
    c.copy(c.input(1), slice.part(c.output()));
  }
  void backward(Backward& c) const {
    const Tensor& dy = c.unrounded_output_grad();
    c.copy(slice.part(dy), c.input_grad(1));
    if (!c.wants(0)) return;
    // Where dx takes over the memory of dy, filling a tensor row by row costs only each row.
    const Destination dx = c.input_grad(0);
    const Tensor rest = dx.request() == Request::add ? c.backend().empty_like(dy) : dx.tensor();
    if (!detail::shares_storage(rest, dy)) c.copy(dy, rest);
    c.copy(0, slice.part(rest));
    if (dx.request() == Request::add) c.copy(rest, dx);
  }
};

const Registration<Slice, Select, SliceScatter> slicing_layers;

}  // namespace

Tensor slice(const Tensor& x, const SliceOptions& options) { return call(Slice{{}, options}, {x}); }
Tensor slice_scatter(Tensor x, const Tensor& values, const SliceOptions& options) {
  return call(SliceScatter{{{}, options}}, {std::move(x), values});
}
Tensor select(const Tensor& x, int axis, std::int64_t index) {
  return call(Select{{}, axis, index}, {x});
}

}  // namespace spool
