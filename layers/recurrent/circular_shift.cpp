// data [..., M], kernel [..., N] -> output [..., M]
//
//   y[i] = sum over j of data[(i + j - (N - 1) / 2) mod M] kernel[j]

#include <algorithm>

#include "spool/layers/authoring.h"
#include "spool/layers/recurrent.h"

namespace spool {
namespace {

/// [..., N, M], whose row j is `x` turned by j - (N - 1) / 2: overlapping views of one copy of `x`
/// that goes on a little past both ends.
Tensor turns(const Context& c, const Tensor& x, std::int64_t count) {
  const std::int64_t size = x.size(-1);
  const std::int64_t reach = count / 2;
  const Tensor ring = c.workspace(x.shape().with(-1, size + 2 * reach), x.dtype());
  c.copy(view::slice(x, -1, size - reach, reach), view::slice(ring, -1, 0, reach));
  c.copy(x, view::slice(ring, -1, reach, size));
  c.copy(view::slice(x, -1, 0, reach), view::slice(ring, -1, reach + size, reach));
  return view::strided(ring, x.shape().inserted(-2, count), ring.strides().inserted(-2, 1));
}

/// The sum of a b over the axis that `result` gets at `axis`.
void contract(const Context& c, const Tensor& a, const Tensor& b, Destination result, int axis) {
  static const Formula product = [](Value x, Value y) { return x * y; };
  c.run(product, {a, b}, {result.with(view::unsqueeze(result.tensor(), axis))});
}

struct CircularShift {
  static constexpr LayerInfo info = {
      .name = "circular_shift",
      .description =
          "y[i] = sum over j of data[(i + j - (N - 1) / 2) mod M] kernel[j], for data [..., M] and "
          "kernel [..., N] with N odd and at most M. Leading axes broadcast. PaddlePaddle's "
          "conv_shift.",
      .inputs = {"data", "kernel"},
      .resources = {.workspace = true},
  };

  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank - 1, "[..., M], of rank 1 to 7");
    c.expect_rank(1, 1, max_rank - 1, "[..., N], of rank 1 to 7");
    const Shape& x = c.input(0).shape();
    const Shape& kernel = c.input(1).shape();
    if (kernel[-1] % 2 == 0 || kernel[-1] > x[-1])
      fail("the last size of kernel {} must be odd, and at most that of data {}", kernel, x);
    if (!can_broadcast(x, kernel.with(-1, 1)))
      fail("the leading axes of data {} and kernel {} do not broadcast", x, kernel);
    c.output(broadcast_shapes(x, kernel.with(-1, 1)), c.floating_dtype());
  }

  void solve(Solving& c) const {
    Shape& x = c.input(0, 1);
    Shape& y = c.output(0, std::max(x.rank(), c.input(1, 1).rank()));
    c.same(x[-1], y[-1]);
    c.broadcast(y, {&x, &c.input(1)}, 1);
  }

  void keep(Keep& keep) const {
    if (keep.wants(0)) keep.input(1);
    if (keep.wants(1)) keep.input(0);
  }

  void forward(Forward& c) const {
    const Tensor& kernel = c.input(1);
    contract(c, turns(c, c.input(0), kernel.size(-1)), view::unsqueeze(kernel, -1), c.output(), -2);
  }

  void backward(Backward& c) const {
    const Tensor& dy = c.output_grad();
    const std::int64_t count = c.input(1).size(-1);
    if (c.wants(0)) {
      const Tensor reversed = view::slice(c.input(1), -1, count - 1, count, -1);
      contract(c, turns(c, dy, count), view::unsqueeze(reversed, -1), c.input_grad(0), -2);
    }
    if (c.wants(1))
      contract(c, turns(c, c.input(0), count), view::unsqueeze(dy, -2), c.input_grad(1), -1);
  }
};

const Registration<CircularShift> circular_shift_layer;

}  // namespace

Tensor circular_shift(const Tensor& x, const Tensor& kernel) {
  return call(CircularShift{}, {x, kernel});
}

}  // namespace spool
