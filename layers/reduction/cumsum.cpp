// y[i] = x[0] + ... + x[i];  dx[i] = dy[i] + ... + dy[last]

#include "spool/layers/authoring.h"
#include "spool/layers/reduction.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Cumsum {
  static constexpr LayerInfo info = {
      .name = "cumsum",
      .description =
          "The sums so far along an axis, added pairwise. Of integers or bool they are i64.",
      .resources = {.workspace = true},
  };
  int axis = -1;
  void declare(Fields& f) { f("axis", axis, "The axis to sum along."); }

  static DType result_dtype(DType input) { return is_floating(input) ? input : DType::i64; }
  void infer(Inference& c) const {
    resolve_axis(axis, c.input().shape());
    c.output_like(c.input(), result_dtype(c.input().dtype()));
  }
  void solve(Solving& c) const {
    c.same_as_input();
    c.set_output_dtype(0, result_dtype(c.input_dtype()));
  }
  void keep(Keep& /*nothing*/) const {}

  /// Brent and Kung's scan: sums of 2, 4, 8, ... on the way up, and the gaps on the way down.
  void scan(const Context& c, const Tensor& x, Destination y) const {
    const Tensor sums =
        c.workspace(x.shape(), is_floating(x.dtype()) ? compute_dtype(x.dtype()) : DType::i64);
    const std::int64_t size = x.size(axis);
    const auto add_onward = [&](std::int64_t first, std::int64_t reach) {
      if (first + reach >= size) return;
      const std::int64_t count = (size - 1 - first - reach) / (2 * reach) + 1;
      c.copy(view::slice(sums, axis, first, count, 2 * reach),
             {view::slice(sums, axis, first + reach, count, 2 * reach), Request::add});
    };
    c.copy(x, sums);
    std::int64_t reach = 1;
    for (; reach < size; reach *= 2) add_onward(reach - 1, reach);
    for (; reach > 0; reach /= 2) add_onward(2 * reach - 1, reach);
    c.copy(sums, y);
  }

  void forward(Forward& c) const { scan(c, c.input(), c.output()); }
  void backward(Backward& c) const {
    const auto reversed = [&](const Tensor& x) {
      return view::slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
    };
    const Destination dx = c.input_grad();
    scan(c, reversed(c.output_grad()), dx.with(reversed(dx.tensor())));
  }
};

const Registration<Cumsum> cumsum_layer;

}  // namespace

Tensor cumsum(const Tensor& x, int axis) {
  // As in PyTorch, a tensor of rank 0 counts as one row along axis 0 or -1.
  if (x.rank() == 0 && x.defined()) return reshape(cumsum(reshape(x, {1}), axis), {});
  return call(Cumsum{axis}, {x});
}

}  // namespace spool
