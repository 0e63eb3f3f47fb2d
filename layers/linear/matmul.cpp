// lhs [..., M, K], rhs [..., K, N] -> output [..., M, N]

#include "spool/layers/authoring.h"
#include "spool/layers/linear.h"

namespace spool {
namespace {

/// Views that give a vector the axis that makes it a matrix, and the result the same.
struct AsMatrices {
  bool lhs_is_vector;
  bool rhs_is_vector;

  Tensor lhs(const Tensor& a) const { return lhs_is_vector ? view::unsqueeze(a, 0) : a; }
  Tensor rhs(const Tensor& b) const { return rhs_is_vector ? view::unsqueeze(b, 1) : b; }
  Tensor result(const Tensor& y) const {
    const Tensor columns = rhs_is_vector ? view::unsqueeze(y, -1) : y;
    return lhs_is_vector ? view::unsqueeze(columns, -2) : columns;
  }
  Shape without_added_axes(Shape y) const {
    if (lhs_is_vector) y = y.without(-2);
    return rhs_is_vector ? y.without(-1) : y;
  }
};

template <class Context>
AsMatrices as_matrices(Context& c) {
  return {c.input(0).rank() == 1, c.input(1).rank() == 1};
}

struct Matmul {
  static constexpr LayerInfo info = {
      .name = "matmul",
      .description =
          "The matrix product of the last two axes. The others broadcast, and a vector counts as a "
          "row or a column.",
      .inputs = {"lhs", "rhs"},
  };

  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank, "[..., M, K] or [K]");
    c.expect_rank(1, 1, max_rank, "[..., K, N] or [K]");
    const AsMatrices as = as_matrices(c);
    const Shape a = as.lhs(c.input(0)).shape();
    const Shape b = as.rhs(c.input(1)).shape();
    if (a[-1] != b[-2])
      fail("the inner sizes of {} and {} differ", c.input(0).shape(), c.input(1).shape());
    if (!can_broadcast(a.before(-2), b.before(-2)))
      fail("the leading axes of {} and {} do not broadcast", a, b);
    c.output(as.without_added_axes(broadcast_shapes(a.with(-1, 1), b.with(-2, 1))),
             c.floating_dtype());
  }

  void solve(Solving& c) const {
    const AsMatrices as = as_matrices(c);
    Shape a = as.lhs_is_vector ? c.input(0).inserted(0, 1) : c.input(0, 2);
    Shape b = as.rhs_is_vector ? c.input(1).inserted(1, 1) : c.input(1, 2);
    Shape& result = c.output(0, as.without_added_axes(a.rank() > b.rank() ? a : b).rank());
    Shape y = as.rhs_is_vector ? result.inserted(-1, 1) : result;
    if (as.lhs_is_vector) y = y.inserted(-2, 1);
    c.same(a[-1], b[-2]);
    c.same(a[-2], y[-2]);
    c.same(b[-1], y[-1]);
    c.broadcast(y, {&a, &b}, 2);
    result = as.without_added_axes(y);
    Shape lhs = as.lhs_is_vector ? a.without(0) : a;
    Shape rhs = as.rhs_is_vector ? b.without(1) : b;
    c.same(c.input(0), lhs);
    c.same(c.input(1), rhs);
  }

  void keep(Keep& keep) const {
    if (keep.wants(0)) keep.input(1);
    if (keep.wants(1)) keep.input(0);
  }

  void forward(Forward& c) const {
    const AsMatrices as = as_matrices(c);
    c.matmul(as.lhs(c.input(0)), as.rhs(c.input(1)), as.result(c.output()));
  }

  void backward(Backward& c) const {
    const AsMatrices as = as_matrices(c);
    const Tensor dy = as.result(c.output_grad());
    const Destination da = c.input_grad(0);
    c.matmul(dy, view::transpose(as.rhs(c.input(1))), da.with(as.lhs(da.tensor())));
    const Destination db = c.input_grad(1);
    c.matmul(view::transpose(as.lhs(c.input(0))), dy, db.with(as.rhs(db.tensor())));
  }
};

const Registration<Matmul> matmul_layer;

}  // namespace

Tensor matmul(const Tensor& lhs, const Tensor& rhs) { return call(Matmul{}, {lhs, rhs}); }

}  // namespace spool
