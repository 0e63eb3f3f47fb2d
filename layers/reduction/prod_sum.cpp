// lhs, rhs [..., D, ...] -> output [..., ...]
//
//   y = sum over D of lhs rhs

#include "spool/layers/authoring.h"
#include "spool/layers/reduction.h"

namespace spool {
namespace {

struct ProdSum {
  static constexpr LayerInfo info = {
      .name = "prod_sum",
      .description =
          "The sum of lhs times rhs along one axis, which is removed. The inputs have one shape, "
          "and the product is never stored. From Apache MXNet.",
      .inputs = {"lhs", "rhs"},
      .alias = "ProdSum",
  };
  int dot_dim = 0;
  void declare(Fields& f) { f("dot_dim", dot_dim, "The axis to sum along.", {.required = true}); }

  void infer(Inference& c) const {
    const Shape& shape = c.input(0).shape();
    if (c.input(1).shape() != shape)
      fail("lhs is {} and rhs is {}, but they must have one shape", shape, c.input(1).shape());
    c.output(shape.without(resolve_axis(dot_dim, shape, "dot_dim")), c.floating_dtype());
  }

  void solve(Solving& c) const {
    c.same(c.input(0), c.input(1));
    Shape& x = c.input(0, 1);
    c.same_without_axis(x, c.output(0, x.rank() - 1), dot_dim);
  }

  void keep(Keep& keep) const {
    if (keep.wants(0)) keep.input(1);
    if (keep.wants(1)) keep.input(0);
  }

  void forward(Forward& c) const {
    static const Formula dot = [](Value a, Value b) { return sum(a * b); };
    c.run(dot, {c.input(0), c.input(1)}, {view::unsqueeze(c.output(), dot_dim)},
          {.along = dot_dim});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value a, Value b) {
      return Values{dy * b, dy * a};
    };
    c.run(gradient, {view::unsqueeze(c.output_grad(), dot_dim), c.input(0), c.input(1)},
          {c.input_grad(0), c.input_grad(1)});
  }
};

const Registration<ProdSum> prod_sum_layer;

}  // namespace

Tensor prod_sum(const Tensor& lhs, const Tensor& rhs, int dot_dim) {
  return call(ProdSum{dot_dim}, {lhs, rhs});
}

}  // namespace spool
