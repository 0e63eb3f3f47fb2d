#include "spool/layers/authoring.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Concat {
  static constexpr LayerInfo info = {
      .name = "concat",
      .description =
          "Joins tensors along an axis. Their other sizes, and their dtypes, must agree.",
      .inputs = {Port("data").list()},
  };
  int axis = 0;
  void declare(Fields& f) { f("axis", axis, "The axis to join along."); }

  void infer(Inference& c) const {
    const Tensor& first = c.input(0);
    std::int64_t total = first.size(axis);
    for (int n = 1; n < c.input_count(); ++n) {
      const Shape& shape = c.input(n).shape();
      if (shape.rank() != first.rank() || shape.without(axis) != first.shape().without(axis)) {
        fail("{} and {} may differ only on axis {}", first.shape(), shape, axis);
      }
      c.expect_dtype(n, first.dtype());
      total = checked_count({total + shape[axis]});
    }
    c.output(first.shape().with(axis, total), first.dtype(), first.strides());
  }

  void solve(Solving& c) const {
    Shape& y = c.output(0, c.input(0).rank());
    std::int64_t known = 0;
    std::vector<std::int64_t*> open;
    for (int n = 0; n < c.input_count(); ++n) {
      c.same_but_axis(c.input(n), y, axis);
      std::int64_t& size = c.input(n)[axis];
      if (size == unknown) {
        open.push_back(&size);
      } else {
        known += size;
      }
    }
    if (open.empty()) c.is(y[axis], known);
    if (y[axis] == unknown) return;
    if (y[axis] < known) fail("the parts are already longer than {}", y[axis]);
    if (open.size() == 1) *open[0] = y[axis] - known;
  }

  void keep(Keep& /*nothing*/) const {}

  void forward(Forward& c) const {
    std::int64_t start = 0;
    for (int n = 0; n < c.input_count(); start += c.input(n++).size(axis)) {
      c.copy(c.input(n), view::slice(c.output(), axis, start, c.input(n).size(axis)));
    }
  }

  void backward(Backward& c) const {
    std::int64_t start = 0;
    for (int n = 0; n < c.input_count(); start += c.input(n++).size(axis)) {
      c.pass(n, view::slice(c.output_grad(), axis, start, c.input(n).size(axis)));
    }
  }
};

struct Stack {
  static constexpr LayerInfo info = {
      .name = "stack",
      .description = "Joins tensors of one shape and dtype along a new axis.",
      .inputs = {Port("data").list()},
  };
  int axis = 0;
  void declare(Fields& f) { f("axis", axis, "The new axis."); }

  void infer(Inference& c) const {
    const Tensor& first = c.input(0);
    for (int n = 1; n < c.input_count(); ++n) {
      c.expect_shape(n, first.shape());
      c.expect_dtype(n, first.dtype());
    }
    c.output(view::unsqueeze(first, axis).shape().with(axis, c.input_count()), first.dtype());
  }

  void solve(Solving& c) const {
    Shape& y = c.output(0, c.input(0).rank() + 1);
    for (int n = 0; n < c.input_count(); ++n) c.same_without_axis(y, c.input(n), axis);
    c.is(y[axis], c.input_count());
  }

  void keep(Keep& /*nothing*/) const {}

  void forward(Forward& c) const {
    for (int n = 0; n < c.input_count(); ++n) c.copy(c.input(n), view::select(c.output(), axis, n));
  }

  void backward(Backward& c) const {
    for (int n = 0; n < c.input_count(); ++n) c.pass(n, view::select(c.output_grad(), axis, n));
  }
};

const Registration<Concat, Stack> joining_layers;

}  // namespace

Tensor concat(List<Tensor> parts, int axis) {
  return call(Concat{axis}, std::vector<Argument>(parts.begin(), parts.end()));
}
Tensor stack(List<Tensor> parts, int axis) {
  return call(Stack{axis}, std::vector<Argument>(parts.begin(), parts.end()));
}

}  // namespace spool
