// data [N, C, H, W], weight [O, C / groups, KH, KW], bias [O] -> output [N, O, H', W']

#include "spool/layers/image.h"
#include "spool/layers/image/sliding.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Conv2dLayer : Conv2dOptions {
  static constexpr LayerInfo info = {
      .name = "conv2d",
      .description =
          "The cross-correlation of data [N, C, H, W] with weight [out, C / groups, kernel H, "
          "kernel W], plus bias [out].",
      .inputs = {"data", "weight", Port("bias").optional()},
  };
  void declare(Fields& f) {
    constexpr double most = detail::largest_window_size;
    f("stride", stride, "The step from one window to the next.", {.min = 1, .max = most});
    f("padding", padding, "Zeros on each side.", {.min = 0, .max = most});
    f("dilation", dilation, "The step from one tap to the next.", {.min = 1, .max = most});
    f("groups", groups, "Into how many independent parts the channels fall.", {.min = 1});
  }

  ConvolutionOptions convolution(const Shape& weight) const {
    return {{{weight[2], weight[3]}, stride, padding, dilation}, groups};
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 4, 4, "[N, C, H, W]");
    c.expect_rank(1, 4, 4, "[out, C / groups, kernel H, kernel W]");
    const Shape& x = c.input(0).shape();
    const Shape& weight = c.input(1).shape();
    if (x[1] % groups != 0 || weight[0] % groups != 0 || x[1] / groups != weight[1] ||
        weight[2] == 0 || weight[3] == 0) {
      fail("weight {} in {} groups does not fit the channels of data {}", weight, groups, x);
    }
    if (c.input(2).defined()) c.expect_shape(2, {weight[0]});
    detail::infer_sliding(c, convolution(weight).window, weight[0]);
  }

  void solve(Solving& c) const {
    Shape& weight = c.input(1, 4, 4);
    c.same(detail::solve_sliding(c, convolution(weight).window)[1], weight[0]);
    c.multiple(c.input(0)[1], groups, weight[1]);
    if (c.has_input(2)) c.same(c.input(2, 1, 1)[0], weight[0]);
  }

  void keep(Keep& keep) const {
    if (keep.wants(0)) keep.input(1);
    if (keep.wants(1)) keep.input(0);
  }

  void forward(Forward& c) const {
    c.backend().convolve(c.input(0), c.input(1), c.input(2), convolution(c.input(1).shape()),
                         c.output());
  }

  void backward(Backward& c) const {
    const Tensor& dy = c.output_grad();
    const ConvolutionOptions geometry = convolution(c.input(1).shape());
    if (c.wants(2)) {
      const Destination dbias = c.input_grad(2);
      c.copy(dy, dbias.with(view::reshape(dbias.tensor(), {dy.size(1), 1, 1})));
    }
    if (c.wants(1)) c.backend().convolve_weight_grad(dy, c.input(0), geometry, c.input_grad(1));
    if (c.wants(0)) c.backend().convolve_input_grad(dy, c.input(1), geometry, c.input_grad(0));
  }
};

const Registration<Conv2dLayer> conv2d_layer;

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  return call(Conv2dLayer{options}, {x, weight, bias});
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options) {
  if (x.rank() != 3 || weight.rank() != 3) {
    fail("conv1d: data and weight must be [N, C, L] and [out, C / groups, kernel], not {} and {}",
         x.shape(), weight.shape());
  }
  const Conv2dOptions one_row = {
      {1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups};
  return squeeze(conv2d(unsqueeze(x, 2), unsqueeze(weight, 2), bias, one_row), 2);
}

}  // namespace spool
