// lhs [..., P, D], rhs [..., R, D] -> output [..., P, R]
//
//   y[i, j] = sum(|lhs[i] - rhs[j]|^p)^(1 / p)
//
// The differences are never stored. A matrix product would be faster for p = 2, but it loses the
// digits of a distance that is small beside the points.

#include <algorithm>
#include <cmath>

#include "spool/layers/authoring.h"
#include "spool/layers/reduction.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

struct Cdist : CdistOptions {
  static constexpr LayerInfo info = {
      .name = "cdist",
      .description =
          "The p-norm of the difference between each row of lhs [..., P, D] and each row of rhs "
          "[..., R, D], with gradient 0 where that is 0. Leading axes broadcast.",
      .inputs = {"lhs", "rhs"},
  };
  void declare(Fields& f) { f("p", p, "Of the norm. It may be 0 or infinite.", {.min = 0}); }

  void infer(Inference& c) const {
    for (const int n : {0, 1}) c.expect_rank(n, 2, max_rank - 1, "[..., rows, D], of rank 2 to 7");
    const Shape& a = c.input(0).shape();
    const Shape& b = c.input(1).shape();
    if (a[-1] != b[-1] || !can_broadcast(a.before(-2), b.before(-2)))
      fail("lhs {} and rhs {} must end in the same size, and their leading axes broadcast", a, b);
    c.output(broadcast_shapes(a.with(-1, 1), b.with(-2, 1).with(-1, b[-2])), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& y = c.output(0, std::max(c.input(0, 2).rank(), c.input(1, 2).rank()));
    c.same(c.input(0)[-1], c.input(1)[-1]);
    for (const int n : {0, 1}) c.same(c.input(n)[-2], y[n - 2]);
    c.broadcast(y, {&c.input(0), &c.input(1)}, 2);
  }
  void keep(Keep& keep) const { keep.inputs(); }

  /// Input `n`, or its gradient, as it broadcasts to [..., P, R, D].
  static Tensor paired(const Tensor& x, int n) { return view::unsqueeze(x, -2 - n); }

  void forward(Forward& c) const {
    static const Formula euclidean = [](Value a, Value b, Value /*power*/) {
      const detail::Rescaled row(a - b);
      return sqrt(row.squares()) / row.factor;
    };
    static const Formula manhattan = [](Value a, Value b, Value power) {
      return sum(select(power == 0, a != b, abs(a - b)));
    };
    // Beside the largest term, no power overflows. For an infinite one, the root is 1.
    static const Formula general = [](Value a, Value b, Value power) {
      const Value most = max(abs(a - b));
      const Value root = pow(sum(pow(abs(a - b) / most, power)), 1 / power);
      return select(most > 0 && most < detail::infinity, root * most, most);
    };
    const Tensor distances =
        c.stash(c.output_shape().inserted(-1, 1), compute_dtype(c.input().dtype()));
    if (c.input(0).size(-1) == 0) {
      c.copy(0, distances);
    } else {
      c.run(p == 2 ? euclidean : (p == 0 || p == 1 ? manhattan : general),
            {paired(c.input(0), 0), paired(c.input(1), 1), p}, {distances}, {.along = -1});
    }
    c.copy(distances, view::unsqueeze(c.output(), -1));
  }

  void backward(Backward& c) const {
    static const Formula euclidean = [](Value dy, Value y, Value a, Value b, Value /*power*/) {
      const Value da = select(y == 0, 0, dy * ((a - b) / y));
      return Values{da, -da};
    };
    static const Formula general = [](Value dy, Value y, Value a, Value b, Value power) {
      const Value slope =
          select(power == detail::infinity, abs(a - b) == y, pow(abs(a - b) / y, power - 1));
      const Value da = select(a == b || power == 0, 0, select(a < b, -dy, dy) * slope);
      return Values{da, -da};
    };
    // Two runs keep the order in which the destinations were asked for.
    for (const int n : {0, 1}) {
      if (!c.wants(n)) continue;
      const Destination dx = c.input_grad(n);
      const Tensor sums = paired(dx.tensor(), n);
      std::array<Destination, 2> targets;
      targets.at(n) = dx.with(sums);
      c.run(p == 2 ? euclidean : general,
            {view::unsqueeze(c.output_grad(), -1), c.stashed(), paired(c.input(0), 0),
             paired(c.input(1), 1), p},
            targets);
    }
  }
};

const Registration<Cdist> cdist_layer;

}  // namespace

Tensor cdist(const Tensor& lhs, const Tensor& rhs, const CdistOptions& options) {
  return call(Cdist{options}, {lhs, rhs});
}

}  // namespace spool
