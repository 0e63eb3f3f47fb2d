#include "spool/layers/authoring.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Permute {
  static constexpr LayerInfo info = {.name = "permute",
                                     .description = "A view with the axes in another order."};
  Shape axes{};
  void declare(Fields& f) {
    f("axes", axes, "Axis n of the result is axis axes[n] of data.",
      {.min = -max_rank, .max = max_rank - 1, .required = true});
  }

  /// Where each axis of `shape` ends up. Throws unless `axes` names each once.
  Shape inverse(const Shape& shape) const {
    Shape places = Shape::filled(shape.rank(), unknown);
    for (int n = 0; n < axes.rank(); ++n)
      places[resolve_axis(static_cast<int>(axes[n]), shape)] = n;
    for (const std::int64_t place : places) {
      if (place == unknown || axes.rank() != shape.rank())
        fail("axes must name each axis of {} once", shape);
    }
    return places;
  }

  void infer(Inference& c) const {
    inverse(c.input().shape());
    c.output(view::permute(c.input(), axes).shape(), c.input().dtype());
  }

  void solve(Solving& c) const {
    Shape& x = c.input();
    Shape& y = c.output(0, x.rank());
    const Shape places = inverse(x);
    for (int axis = 0; axis < x.rank(); ++axis) c.same(x[axis], y[static_cast<int>(places[axis])]);
  }

  void keep(Keep& /*nothing*/) const {}
  void forward(Forward& c) const { c.set_output(0, view::permute(c.input(), axes)); }
  void backward(Backward& c) const {
    c.pass(0, view::permute(c.unrounded_output_grad(), inverse(c.input().shape())));
  }
};

const Registration<Permute> permute_layer;

}  // namespace

Tensor permute(const Tensor& x, const Shape& axes) { return call(Permute{axes}, {x}); }

Tensor transpose(const Tensor& x, int a, int b) {
  // As in PyTorch, a tensor of rank 0 counts as having the axis 0 or -1.
  if (x.rank() == 0 && (a == 0 || a == -1) && (b == 0 || b == -1)) return x;
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  std::swap(axes[resolve_axis(a, x.shape(), "transpose: axis")],
            axes[resolve_axis(b, x.shape(), "transpose: axis")]);
  return permute(x, axes);
}

Tensor movedim(const Tensor& x, int source, int destination) {
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  const int from = resolve_axis(source, x.shape(), "movedim: axis");
  const int to = resolve_axis(destination, x.shape(), "movedim: axis");
  return permute(x, axes.without(from).inserted(to, from));
}

}  // namespace spool
