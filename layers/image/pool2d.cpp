// data [N, C, H, W] -> output [N, C, H', W']

#include "spool/layers/composing.h"
#include "spool/layers/image.h"
#include "spool/layers/image/sliding.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

struct Pool2d {
  Size2d kernel_size = 0;
  Size2d stride = 0;
  Size2d padding = 0;
  Size2d dilation = 1;  // only `MaxPool2d` declares it
  void declare(Fields& f) {
    constexpr double most = detail::largest_window_size;
    f("kernel_size", kernel_size, "The window.", {.min = 1, .max = most, .required = true});
    f("stride", stride, "The step from one window to the next; 0 for the kernel's size.",
      {.min = 0, .max = most});
    f("padding", padding, "On each side, at most half the kernel.", {.min = 0, .max = most});
  }

  KernelWindow window() const {
    const auto step = [&](int axis) { return stride[axis] > 0 ? stride[axis] : kernel_size[axis]; };
    return {kernel_size, {step(0), step(1)}, padding, dilation};
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 4, 4, "[N, C, H, W]");
    if (2 * padding.height > kernel_size.height || 2 * padding.width > kernel_size.width) {
      fail("padding {} x {} is more than half of kernel_size {} x {}", padding.height,
           padding.width, kernel_size.height, kernel_size.width);
    }
    detail::infer_sliding(c, window(), c.input().size(1));
  }

  void solve(Solving& c) const {
    Shape& y = detail::solve_sliding(c, window());
    c.same(c.input()[1], y[1]);
  }

  void keep(Keep& /*nothing*/) const {}
};

struct MaxPool2d : Pool2d {
  static constexpr LayerInfo info = {
      .name = "max_pool2d",
      .description =
          "The largest value in each window of data [N, C, H, W], or NaN if there is one. The "
          "first such takes the gradient.",
  };
  void declare(Fields& f) {
    Pool2d::declare(f);
    f("dilation", dilation, "The step from one tap to the next.",
      {.min = 1, .max = detail::largest_window_size});
  }

  void forward(Forward& c) const {
    const Tensor& y = c.output();
    c.backend().max_pool(c.input(), window(), y,
                         c.stash(c.backend().empty(y.shape(), y.strides(), DType::i32)));
  }
  void backward(Backward& c) const {
    c.backend().max_pool_grad(c.output_grad(), c.stashed(), window(), c.input_grad());
  }
};

struct AvgPool2d : Pool2d {
  static constexpr LayerInfo info = {
      .name = "avg_pool2d",
      .description =
          "The mean of each window of data [N, C, H, W], in which the padding counts as zeros.",
      .resources = {.workspace = true},
  };

  Shape windows_of(const Shape& y) const {
    return y.inserted(4, kernel_size.height).inserted(5, kernel_size.width);
  }
  static Tensor per_window(const Tensor& y) { return view::unsqueeze(view::unsqueeze(y, 4), 5); }

  /// `x` within a border of zeros.
  Tensor padded(const Context& c, const Tensor& x) const {
    if (padding == 0) return x;
    const Shape shape = {x.size(0), x.size(1), x.size(2) + 2 * padding.height,
                         x.size(3) + 2 * padding.width};
    Tensor result = view::strided(c.workspace(shape, x.dtype()), shape, channels_last(shape));
    c.copy(0, result);
    c.copy(x, view::slice(view::slice(result, 2, padding.height, x.size(2)), 3, padding.width,
                          x.size(3)));
    return result;
  }

  void forward(Forward& c) const {
    static const Formula average = [](Value x) { return detail::divided_sum(x, row_size()); };
    // The windows are overlapping views, so a large kernel needs no more memory than a small one.
    const Tensor image = padded(c, c.input());
    const Strides& steps = image.strides();
    const Size2d hop = window().stride;
    const Tensor windows = view::strided(
        image, windows_of(c.output_shape()),
        {steps[0], steps[1], steps[2] * hop.height, steps[3] * hop.width, steps[2], steps[3]});
    c.run(average, {windows}, {per_window(c.output())}, {.along = {4, 5}});
  }

  void backward(Backward& c) const {
    static const Formula divide = [](Value dy, Value count) { return dy / count; };
    const Tensor& dy = c.output_grad();
    const Tensor share = view::strided(c.workspace(dy.shape(), compute_dtype(dy.dtype())),
                                       dy.shape(), channels_last(dy.shape()));
    c.run(divide, {dy, kernel_size.height * kernel_size.width}, {share});
    c.backend().fold(view::broadcast(per_window(share), windows_of(dy.shape())), window(),
                     c.input_grad());
  }
};

const Registration<MaxPool2d, AvgPool2d> pooling_layers;

/// The window of a pool's layer, once its fields have been checked.
template <class PoolLayer>
KernelWindow checked_window(PoolLayer layer) {
  Fields::check(layer);
  return layer.window();
}

/// How far the last window of `ceil_mode` reaches past the padding. It never starts in the padding.
Size2d overhang(const Tensor& x, const KernelWindow& window) {
  const auto along = [&](int axis) -> std::int64_t {
    const std::int64_t size = x.size(2 + axis);
    const std::int64_t start = window.places(axis, size) * window.stride[axis];
    const std::int64_t reach = window.dilation[axis] * (window.kernel[axis] - 1) + 1;
    const std::int64_t over = start + reach - size - 2 * window.padding[axis];
    return over < window.stride[axis] && start < size + window.padding[axis] ? over : 0;
  };
  if (x.rank() != 4) fail("data must be [N, C, H, W], not {}", x.shape());
  return {along(0), along(1)};
}

Tensor extended(Tensor x, Size2d by, double value) {
  for (const int axis : {0, 1}) {
    if (by[axis] > 0) x = pad(x, {.axis = 2 + axis, .after = by[axis], .value = value});
  }
  return x;
}

}  // namespace

Tensor max_pool2d(const Tensor& x, const Pool2dOptions& options) {
  if (x.rank() == 3) return squeeze(max_pool2d(unsqueeze(x, 0), options), 0);
  const MaxPool2d layer{{options.kernel_size, options.stride, options.padding, options.dilation}};
  if (!options.ceil_mode) return call(layer, {x});
  const Size2d extra =
      detail::named("max_pool2d", [&] { return overhang(x, checked_window(layer)); });
  return call(layer, {extended(x, extra, -detail::infinity)});
}

Tensor avg_pool2d(const Tensor& x, const Pool2dOptions& options) {
  if (x.rank() == 3) return squeeze(avg_pool2d(unsqueeze(x, 0), options), 0);
  if (options.dilation != 1) fail("avg_pool2d: only a maximum takes a dilation");
  const AvgPool2d layer{{options.kernel_size, options.stride, options.padding}};
  if (!options.ceil_mode && options.count_include_pad) return call(layer, {x});
  return detail::in_reals("avg_pool2d", x, [&](const Tensor& image) {
    detail::expect_floating(x);
    const Size2d most = overhang(x, checked_window(layer));
    const Size2d extra = options.ceil_mode ? most : 0;
    // The same pool over ones gives the share of each window that counts.
    const Size2d counted = options.count_include_pad ? options.padding : 0;
    const Tensor inside = ones(
        {1, 1, x.size(2) + 2 * counted.height, x.size(3) + 2 * counted.width}, options_of(image));
    const AvgPool2d counting{
        {layer.kernel_size, layer.stride, options.count_include_pad ? 0 : layer.padding}};
    return call(layer, {extended(image, extra, 0)}) / call(counting, {extended(inside, extra, 0)});
  });
}

}  // namespace spool
