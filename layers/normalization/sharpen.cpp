// data [..., N], power [..., 1] -> output [..., N]
//
//   y = x^p / sum(x^p) = softmax(p log x), which cannot underflow

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/normalization/exponentials.h"

namespace spool {
namespace {

/// log(x), up to a constant for the row. Near 0 it keeps digits that a large power would magnify.
Value relative_log(Value x) {
  const Value is_far_below = x < max(x) * 0x1p-100;  // so that the quotient might underflow
  return log(x / select(is_far_below, 1, max(x))) - select(is_far_below, log(max(x)), 0);
}

struct Sharpen {
  static constexpr LayerInfo info = {
      .name = "sharpen",
      .description =
          "data [..., N], at least 0, to the power [..., 1], scaled to sum to one without "
          "underflow. Zeros stay zero, with gradient 0.",
      .inputs = {"data", "power"},
  };

  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank, "[..., N]");
    const Shape rows = c.input(0).shape().with(-1, 1);
    const Shape& power = c.input(1).shape();
    if (!broadcasts_to(power, rows))
      fail("data {} needs a power of {}, not {}", c.input(0).shape(), rows, power);
    c.output_like(c.input(0), c.floating_dtype());
  }
  void solve(Solving& c) const { c.same_as_input(); }

  static const Formula& value() {
    static const Formula formula = [](Value x, Value p) {
      require(!(x < 0), "data must be at least 0, not {}", x);
      return detail::Exponentials(select(x == 0, -detail::infinity, p * relative_log(x)))
          .probabilities();
    };
    return formula;
  }

  void forward(Forward& c) const {
    c.run(value(), {c.input(0), c.input(1)}, {c.output()}, {.along = -1});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value y, Value x, Value p) {
      const Value dlogit = y * (dy - sum(dy * y));
      return Values{select(x == 0, 0, dlogit * p / x),
                    sum(select(y == 0, 0, dlogit * relative_log(x)))};
    };
    const Tensor& output = c.unrounded_output(value(), {c.input(0), c.input(1)}, {.along = -1});
    c.run(gradient, {c.output_grad(), output, c.input(0), c.input(1)},
          {c.input_grad(0), c.input_grad(1)}, {.along = -1});
  }
};

const Registration<Sharpen> sharpen_layer;

}  // namespace

Tensor sharpen(const Tensor& x, const Tensor& power) { return call(Sharpen{}, {x, power}); }

}  // namespace spool
