// data [N, C, H, W], weight [C, O / groups, KH, KW], bias [O] -> output [N, O, H', W']
//
// It is a convolution from the output to the data, run backward: forward and backward trade places.

#include <algorithm>

#include "spool/layers/composing.h"
#include "spool/layers/image.h"
#include "spool/layers/image/sliding.h"

namespace spool {
namespace {

struct ConvTranspose2dLayer : ConvTranspose2dOptions {
  static constexpr LayerInfo info = {
      .name = "conv_transpose2d",
      .description =
          "The adjoint of conv2d: each pixel of data [N, C, H, W] adds its multiple of weight [C, "
          "out / groups, kernel H, kernel W] to a window of the result. Then it adds bias [out].",
      .inputs = {"data", "weight", Port("bias").optional()},
      .resources = {.workspace = true},
  };
  void declare(Fields& f) {
    constexpr double most = detail::largest_window_size;
    f("stride", stride, "The step from one window to the next.", {.min = 1, .max = most});
    f("padding", padding, "Taken off each side of the result.", {.min = 0, .max = most});
    f("output_padding", output_padding, "Added to its far side; less than the stride.", {.min = 0});
    f("dilation", dilation, "The step from one tap to the next.", {.min = 1, .max = most});
    f("groups", groups, "Into how many independent parts the channels fall.", {.min = 1});
  }

  ConvolutionOptions convolution(const Shape& weight) const {
    return {{{weight[2], weight[3]}, stride, padding, dilation}, groups};
  }
  std::int64_t grown(int axis, const Shape& x, const Shape& weight) const {
    return (x[2 + axis] - 1) * stride[axis] + dilation[axis] * (weight[2 + axis] - 1) + 1 -
           2 * padding[axis] + output_padding[axis];
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 4, 4, "[N, C, H, W]");
    c.expect_rank(1, 4, 4, "[C, out / groups, kernel H, kernel W]");
    const Shape& x = c.input(0).shape();
    const Shape& weight = c.input(1).shape();
    if (x[1] != weight[0] || x[1] % groups != 0 || weight[2] == 0 || weight[3] == 0)
      fail("weight {} in {} groups does not fit the channels of data {}", weight, groups, x);
    if (output_padding.height >= stride.height || output_padding.width >= stride.width)
      fail("output_padding must be less than the stride");
    const Shape y = {x[0], checked_count({weight[1], groups}), grown(0, x, weight),
                     grown(1, x, weight)};
    if (std::min({x[2], x[3], y[2], y[3]}) < 1)
      fail("data {} and weight {} leave no pixels, with this padding", x, weight);
    if (c.input(2).defined()) c.expect_shape(2, {y[1]});
    checked_count(y);
    c.output(y, c.floating_dtype(), channels_last(y));
  }

  void solve(Solving& c) const {
    Shape& x = c.input(0, 4, 4);
    Shape& weight = c.input(1, 4, 4);
    Shape& y = c.output(0, 4);
    c.same(x[0], y[0]);
    c.same(x[1], weight[0]);
    c.multiple(y[1], groups, weight[1]);
    if (c.has_input(2)) c.same(c.input(2, 1, 1)[0], y[1]);
    for (const int axis : {0, 1}) {
      if (x[2 + axis] != unknown && weight[2 + axis] != unknown)
        c.is(y[2 + axis], grown(axis, x, weight));
    }
  }

  void keep(Keep& keep) const {
    if (keep.wants(0)) keep.input(1);
    if (keep.wants(1)) keep.input(0);
  }

  void forward(Forward& c) const {
    static const Formula add_bias = [](Value total, Value bias) { return total + bias; };
    const Tensor& y = c.output();
    const Tensor& bias = c.input(2);
    // A half type is rounded once, after the bias.
    const Tensor sums =
        bias.defined() && is_half(y.dtype())
            ? view::strided(c.workspace(y.shape(), DType::f32), y.shape(), y.strides())
            : y;
    c.backend().convolve_input_grad(c.input(0), c.input(1), convolution(c.input(1).shape()), sums);
    if (bias.defined()) c.run(add_bias, {sums, view::reshape(bias, {y.size(1), 1, 1})}, {y});
  }

  void backward(Backward& c) const {
    const Tensor& dy = c.output_grad();
    const ConvolutionOptions geometry = convolution(c.input(1).shape());
    if (c.wants(2)) {
      const Destination dbias = c.input_grad(2);
      c.copy(dy, dbias.with(view::reshape(dbias.tensor(), {dy.size(1), 1, 1})));
    }
    if (c.wants(1)) c.backend().convolve_weight_grad(c.input(0), dy, geometry, c.input_grad(1));
    if (!c.wants(0)) return;
    const Shape& x = c.input(0).shape();
    const Tensor dx = c.backend().empty(x, channels_last(x), dy.dtype());
    c.backend().convolve(dy, c.input(1), Tensor(), geometry, dx);
    c.pass(0, dx);
  }
};

const Registration<ConvTranspose2dLayer> conv_transpose2d_layer;

}  // namespace

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  if (x.rank() == 3) return squeeze(conv_transpose2d(unsqueeze(x, 0), weight, bias, options), 0);
  // Each whole stride of output_padding is the same as one more pixel of zeros in the data.
  Tensor image = x;
  const auto rest_of = [&](int n) {
    const std::int64_t extra = options.output_padding[n];
    const std::int64_t stride = options.stride[n];
    if (x.rank() != 4 || stride < 1 || extra < stride || extra >= options.dilation[n]) return extra;
    image = pad(image, {.axis = 2 + n, .after = extra / stride});
    return extra % stride;
  };
  ConvTranspose2dLayer layer{options};
  layer.output_padding = {rest_of(0), rest_of(1)};
  return call(layer, {image, weight, bias});
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dOptions& options) {
  if ((x.rank() != 2 && x.rank() != 3) || weight.rank() != 3) {
    fail(
        "conv_transpose1d: data and weight must be [N, C, L] and [C, out / groups, kernel], not {} "
        "and {}",
        x.shape(), weight.shape());
  }
  const ConvTranspose2dOptions one_row = {{1, options.stride},
                                          {0, options.padding},
                                          {0, options.output_padding},
                                          {1, options.dilation},
                                          options.groups};
  return squeeze(conv_transpose2d(unsqueeze(x, -2), unsqueeze(weight, 2), bias, one_row), -2);
}

}  // namespace spool
