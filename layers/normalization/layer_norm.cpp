// data [..., D...], weight, bias [D...] -> output [..., D...]
//
//   z = (x - mean) / sqrt(variance + eps) along D...;  y = z weight + bias

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

struct LayerNormLayer : LayerNormOptions {
  static constexpr LayerInfo info = {
      .name = "layer_norm",
      .description =
          "Brings the trailing axes that weight has to mean 0 and variance 1, then scales by "
          "weight and adds bias.",
      .inputs = {"data", "weight", Port("bias").optional()},
  };
  void declare(Fields& f) { f("eps", eps, "Added to the variance.", {.min = 0}); }

  static Axes row_of(const Tensor& x, const Tensor& weight) {
    return Axes::range(x.rank() - weight.rank(), x.rank());
  }

  void infer(Inference& c) const {
    const Shape& x = c.input(0).shape();
    const Shape& weight = c.input(1).shape();
    bool fits = weight.rank() >= 1 && weight.rank() <= x.rank();
    for (int axis = -weight.rank(); fits && axis < 0; ++axis) fits = weight[axis] == x[axis];
    if (!fits) fail("weight {} must be the trailing axes of data {}", weight, x);
    if (c.input(2).defined()) c.expect_shape(2, weight);
    c.output_like(c.input(0), c.floating_dtype());
  }

  void solve(Solving& c) const {
    Shape& weight = c.input(1);
    Shape& x = c.input(0, weight.rank());
    for (int axis = -weight.rank(); axis < 0; ++axis) c.same(x[axis], weight[axis]);
    if (c.has_input(2)) c.same(weight, c.input(2));
    c.same_as_input();
  }

  void keep(Keep& keep) const {
    keep.input(0);
    if (keep.wants(0)) keep.input(1);
  }

  void forward(Forward& c) const {
    // The mean is rounded, so what it leaves over is taken out too: 40000 + noise keeps its noise.
    static const Formula value = [](Value x, Value weight, Value bias, Value epsilon) {
      const detail::Rescaled scaled(x, epsilon);
      const Value rest = mean(scaled.rough);
      const auto [factor, change, scale] =
          detail::Standardizing(scaled, detail::variance_of(scaled.rough), epsilon);
      return Values{(scaled.rough - rest) * scale * weight + bias, factor,
                    scaled.rough_mean * change, rest * change, scale};
    };
    const Tensor& x = c.input(0);
    const Axes row = row_of(x, c.input(1));
    const auto statistic = [&] {
      return c.stash(collapse(x.shape(), row.resolve(x.shape())), compute_dtype(x.dtype()));
    };
    const Operand bias = c.input(2).defined() ? Operand(c.input(2)) : Operand(0);
    c.run(value, {x, c.input(1), bias, eps},
          {c.output(), statistic(), statistic(), statistic(), statistic()}, {.along = row});
  }

  void backward(Backward& c) const {
    static const Formula of_data = [](Value dy, Value x, Value factor, Value centre, Value rest,
                                      Value scale, Value weight) {
      const Value z = (x * factor + -centre - rest) * scale;
      const Value dz = dy * weight;
      return (scale * factor) * (dz - mean(dz) - z * mean(dz * z));
    };
    static const Formula of_weights = [](Value dy, Value x, Value factor, Value centre, Value rest,
                                         Value scale) {
      return Values{dy * ((x * factor + -centre - rest) * scale), dy};
    };
    const Tensor& dy = c.output_grad();
    const Tensor& x = c.input(0);
    c.run(of_data, {dy, x, c.stashed(0), c.stashed(1), c.stashed(2), c.stashed(3), c.input(1)},
          {c.input_grad(0)}, {.along = row_of(x, c.input(1))});
    c.run(of_weights, {dy, x, c.stashed(0), c.stashed(1), c.stashed(2), c.stashed(3)},
          {c.input_grad(1), c.input_grad(2)});
  }
};

const Registration<LayerNormLayer> layer_norm_layer;

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const LayerNormOptions& options) {
  return call(LayerNormLayer{options}, {x, weight, bias});
}

}  // namespace spool
