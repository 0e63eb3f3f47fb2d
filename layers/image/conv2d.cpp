// data [N, C, H, W], weight [O, C / groups, KH, KW], bias [O] -> output [N, O, H', W']

#include <algorithm>

#include "spool/layers/composing.h"
#include "spool/layers/image.h"
#include "spool/layers/image/sliding.h"
#include "spool/layers/indexing.h"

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

/// The padding on each side of `axis`, counted from the end. Where `same_padding` needs an odd
/// number of zeros, it adds the last one to `x`.
std::int64_t settle_padding(Tensor& x, const Tensor& weight, int axis, std::int64_t padding,
                            std::int64_t stride, std::int64_t dilation) {
  if (padding != same_padding) return padding;
  if (stride != 1) fail("same_padding needs a stride of 1, not {}", stride);
  const std::int64_t total = checked_count({dilation, weight.size(axis) - 1});
  if (total % 2 != 0) x = pad(x, {.axis = axis, .after = 1});
  return total / 2;
}

/// x [N, C, D, H, W] as [N, D', H, W, C kernel]: the planes under a window become channels.
Tensor planes_as_channels(Tensor x, const Tensor& weight, const Conv3dOptions& options) {
  const std::int64_t stride = options.stride.depth;
  const std::int64_t dilation = options.dilation.depth;
  const std::int64_t padding =
      settle_padding(x, weight, -3, options.padding.depth, stride, dilation);
  if (std::min(stride, dilation) < 1 || padding < 0 ||
      std::max({stride, dilation, padding}) > std::int64_t{32768})
    fail("stride and dilation must be from 1, and padding from 0, to 32768");
  const std::int64_t taps = weight.size(2);
  const std::int64_t places = KernelWindow{taps, stride, padding, dilation}.places(0, x.size(2));
  if (places < 1 || taps < 1) fail("a kernel of depth {} does not fit data {}", taps, x.shape());
  if (padding > 0) x = pad(x, {.axis = 2, .before = padding, .after = padding});
  const Tensor planes =
      unsqueeze(detail::positions(places, x) * stride, 1) + detail::positions(taps, x) * dilation;
  const Tensor windows =
      reshape(index_select(x, 2, flatten(planes)), x.shape().with(2, places).inserted(3, taps));
  return reshape(permute(windows, {0, 2, 4, 5, 1, 3}),
                 {x.size(0), places, x.size(3), x.size(4), x.size(1) * taps});
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  if (x.rank() == 3) return squeeze(conv2d(unsqueeze(x, 0), weight, bias, options), 0);
  if (options.padding.height != same_padding && options.padding.width != same_padding)
    return call(Conv2dLayer{options}, {x, weight, bias});
  Tensor image = x;
  Conv2dOptions settled = options;
  const auto settle = [&](int n) {
    return settle_padding(image, weight, n - 2, options.padding[n], options.stride[n],
                          options.dilation[n]);
  };
  settled.padding = detail::named("conv2d", [&] { return Size2d{settle(0), settle(1)}; });
  return call(Conv2dLayer{settled}, {image, weight, bias});
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options) {
  if (x.rank() == 2) return squeeze(conv1d(unsqueeze(x, 0), weight, bias, options), 0);
  if (x.rank() != 3 || weight.rank() != 3) {
    fail("conv1d: data and weight must be [N, C, L] and [out, C / groups, kernel], not {} and {}",
         x.shape(), weight.shape());
  }
  const Conv2dOptions one_row = {
      {1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups};
  return squeeze(conv2d(unsqueeze(x, 2), unsqueeze(weight, 2), bias, one_row), 2);
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv3dOptions& options) {
  if (x.rank() == 4) return squeeze(conv3d(unsqueeze(x, 0), weight, bias, options), 0);
  return detail::named("conv3d", [&] {
    if (x.rank() != 5 || weight.rank() != 5) {
      fail(
          "data and weight must be [N, C, D, H, W] and [out, C / groups, kernel D, H, W], not {} "
          "and {}",
          x.shape(), weight.shape());
    }
    if (options.groups < 1 || x.size(1) % options.groups != 0 ||
        x.size(1) / options.groups != weight.size(1))
      fail("weight {} in {} groups does not fit the channels of data {}", weight.shape(),
           options.groups, x.shape());
    const Tensor planes = planes_as_channels(x, weight, options);
    const Shape images = planes.shape().without(0).with(0, x.size(0) * planes.size(1));
    const Tensor y = conv2d(
        movedim(reshape(planes, images), -1, 1),
        reshape(weight, weight.shape().without(1).with(1, weight.size(1) * weight.size(2))), bias,
        {options.stride.plane, options.padding.plane, options.dilation.plane, options.groups});
    return transpose(reshape(y, y.shape().with(0, planes.size(1)).inserted(0, x.size(0))), 1, 2);
  });
}

}  // namespace spool
