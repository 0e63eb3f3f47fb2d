// data [..., in], weight [out, in], bias [out] -> output [..., out]
//
//   y = x weight^T + bias

#include "spool/layers/linear.h"

#include "spool/layers/authoring.h"

namespace spool {
namespace {

Tensor as_rows(const Tensor& x) { return x.rank() == 1 ? view::unsqueeze(x, 0) : x; }

struct LinearLayer {
  static constexpr LayerInfo info = {
      .name = "linear",
      .description = "data [..., in] times the transpose of weight [out, in], plus bias [out].",
      .inputs = {"data", "weight", Port("bias").optional()},
  };

  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank, "[..., in]");
    c.expect_rank(1, 2, 2, "[out, in]");
    const Shape& x = c.input(0).shape();
    const Shape& weight = c.input(1).shape();
    if (x[-1] != weight[1]) fail("weight {} needs data of [..., {}], not {}", weight, weight[1], x);
    if (c.input(2).defined()) c.expect_shape(2, {weight[0]});
    c.output(x.with(-1, weight[0]), c.floating_dtype());
  }

  void solve(Solving& c) const {
    Shape& x = c.input(0, 1);
    Shape& weight = c.input(1, 2, 2);
    Shape& y = c.output(0, x.rank());
    c.same_but_axis(x, y, -1);
    c.same(x[-1], weight[1]);
    c.same(y[-1], weight[0]);
    if (c.has_input(2)) c.same(c.input(2, 1, 1)[0], weight[0]);
  }

  void keep(Keep& keep) const {
    if (keep.wants(0)) keep.input(1);
    if (keep.wants(1)) keep.input(0);
  }

  /// False if the rows are not one matrix, or there is nothing to multiply.
  static bool try_fused(Forward& c) {
    const Tensor& y = c.output();
    const std::int64_t rows = y.shape().before(-1).count();
    const std::optional<Tensor> x = view::try_reshape(c.input(0), {rows, c.input(0).size(-1)});
    if (!x || x->count() == 0 || y.count() == 0) return false;
    c.backend().fused_linear(*x, c.input(1), c.input(2), view::reshape(y, {rows, y.size(-1)}));
    return true;
  }

  void forward(Forward& c) const {
    const bool has_bias = c.input(2).defined();
    if (has_bias && c.backend().prefers_fused_calls() && try_fused(c)) return;
    // A plan can join a bias that comes last to the formula after it. A half type would round
    // twice.
    const bool starts_with_bias = has_bias && is_half(c.output().dtype());
    if (starts_with_bias) c.copy(c.input(2), c.output());
    c.matmul(as_rows(c.input(0)), view::transpose(c.input(1)),
             {as_rows(c.output()), starts_with_bias ? Request::add : Request::write});
    if (has_bias && !starts_with_bias) c.copy(c.input(2), {c.output(), Request::add});
  }

  void backward(Backward& c) const {
    const Tensor dy = as_rows(c.output_grad());
    const Destination dx = c.input_grad(0);
    c.matmul(dy, c.input(1), dx.with(as_rows(dx.tensor())));
    c.matmul(view::transpose(dy), as_rows(c.input(0)), c.input_grad(1));
    c.copy(dy, c.input_grad(2));
  }
};

const Registration<LinearLayer> linear_layer;

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return call(LinearLayer{}, {x, weight, bias});
}

}  // namespace spool
