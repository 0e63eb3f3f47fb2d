#include <algorithm>

#include "spool/layers/authoring.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

std::int64_t unknowns_in(const Shape& shape) { return std::ranges::count(shape, unknown); }

/// `shape` with its one unknown size, if it has one, set so that it has as many elements as
/// `model`.
Shape filled_in(const Shape& shape, const Shape& model) {
  const int open = static_cast<int>(std::ranges::find(shape, unknown) - shape.begin());
  Shape result = shape;
  if (open < shape.rank()) {
    const std::int64_t rest = checked_count(shape.without(open));
    if (rest == 0) fail("the unknown size in {} could be anything", shape);
    result[open] = model.count() / rest;
  }
  if (checked_count(result) != model.count()) fail("{} cannot be reshaped to {}", model, shape);
  return result;
}

struct Reshape {
  static constexpr LayerInfo info = {
      .name = "reshape",
      .description =
          "The elements in row-major order, in another shape: a view if the strides allow, else a "
          "copy.",
  };
  Shape shape{};
  void declare(Fields& f) {
    f("shape", shape, "The result's. One size may be -1, for what is left.",
      {.min = -1, .required = true});
  }

  void infer(Inference& c) const {
    if (unknowns_in(shape) > 1) fail("shape {} has more than one unknown size", shape);
    c.output(filled_in(shape, c.input().shape()), c.input().dtype());
  }

  void solve(Solving& c) const {
    Shape given = shape;
    Shape& y = c.output(0, shape.rank());
    c.same(y, given);
    if (unknowns_in(y) == 0 && unknowns_in(c.input()) == 1 && y.count() > 0)
      c.input() = filled_in(c.input(), y);
  }

  void keep(Keep& /*nothing*/) const {}
  void forward(Forward& c) const {
    c.set_output(0, reshaped(c.backend(), c.input(), c.output_shape()));
  }
  void backward(Backward& c) const {
    c.pass(0, reshaped(c.backend(), c.unrounded_output_grad(), c.input().shape()));
  }
};

struct BroadcastTo {
  static constexpr LayerInfo info = {
      .name = "broadcast_to",
      .description = "A view that repeats data along new leading axes and axes of size 1."};
  Shape shape{};
  void declare(Fields& f) { f("shape", shape, "The result's.", {.min = 0, .required = true}); }

  void infer(Inference& c) const {
    c.output(view::broadcast(c.input(), shape).shape(), c.input().dtype());
  }
  void solve(Solving& c) const { c.output(0, shape.rank()) = shape; }
  void keep(Keep& /*nothing*/) const {}
  void forward(Forward& c) const { c.set_output(0, view::broadcast(c.input(), shape)); }
  void backward(Backward& c) const { c.copy(c.output_grad(), c.input_grad()); }
};

const Registration<Reshape, BroadcastTo> reshaping_layers;

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) { return call(Reshape{shape}, {x}); }

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  Shape sizes = shape;
  for (int axis = -std::min(x.rank(), shape.rank()); axis < 0; ++axis) {
    if (sizes[axis] == unknown) sizes[axis] = x.shape()[axis];
  }
  return call(BroadcastTo{sizes}, {x});
}

Tensor flatten(const Tensor& x, int first_axis) {
  if (x.rank() == 0) return reshape(x, {1});
  Shape shape = x.shape().before(resolve_axis(first_axis, x.shape(), "flatten: axis"));
  std::int64_t joined = 1;
  for (int axis = shape.rank(); axis < x.rank(); ++axis) {
    joined = joined == unknown || x.shape()[axis] == unknown ? unknown : joined * x.shape()[axis];
  }
  shape.push_back(joined);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, int axis) {
  if (x.rank() == 0 && (axis == 0 || axis == -1)) return x;
  const std::int64_t size = x.shape()[resolve_axis(axis, x.shape(), "squeeze: axis")];
  if (size != 1 && size != unknown)
    fail("squeeze: axis {} of {} does not have size 1", axis, x.shape());
  return reshape(x, x.shape().without(axis));
}

Tensor unsqueeze(const Tensor& x, int axis) { return reshape(x, view::unsqueeze(x, axis).shape()); }

Tensor contiguous(const Tensor& x) {
  if (x.is_contiguous()) return x;
  // Flattening copies unless the elements are evenly spaced, and joining one tensor always copies.
  const Tensor flat = flatten(x);
  return reshape(flat.is_contiguous() ? flat : concat({flat}), x.shape());
}

}  // namespace spool
