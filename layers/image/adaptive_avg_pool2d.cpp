// data [N, C, H, W] -> output [N, C, H', W']
//
// Along an axis of size S, window i of S' runs from floor(i S / S') up to ceil((i + 1) S / S').

#include "spool/layers/authoring.h"
#include "spool/layers/image.h"
#include "spool/layers/image/sliding.h"
#include "spool/layers/reduction/rescaling.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct AdaptiveAvgPool2d {
  static constexpr LayerInfo info = {
      .name = "adaptive_avg_pool2d",
      .description =
          "The means of windows of data [N, C, H, W] that are chosen to give output_size.",
      .resources = {.workspace = true},
  };
  Size2d output_size = 0;
  void declare(Fields& f) {
    f("output_size", output_size, "The result's height and width.",
      {.min = 1, .max = detail::largest_window_size, .required = true});
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 4, 4, "[N, C, H, W]");
    const Shape& x = c.input().shape();
    if (x[2] == 0 || x[3] == 0) fail("the images of {} are empty", x);
    const Shape y = {x[0], x[1], output_size.height, output_size.width};
    c.output(y, c.floating_dtype(), channels_last(y));
  }
  void solve(Solving& c) const {
    Shape& y = c.output(0, 4);
    for (const int axis : {0, 1}) {
      c.same(c.input(0, 4, 4)[axis], y[axis]);
      c.is(y[2 + axis], output_size[axis]);
    }
  }
  void keep(Keep& /*nothing*/) const {}

  /// Calls `visit(window of x, its element of y)`.
  template <class Visit>
  void for_each_window(const Tensor& x, const Tensor& y, const Visit& visit) const {
    const auto window = [&](const Tensor& image, int axis, std::int64_t n) {
      const std::int64_t size = image.size(axis);
      const std::int64_t start = n * size / y.size(axis);
      return view::slice(image, axis, start, ((n + 1) * size - 1) / y.size(axis) + 1 - start);
    };
    for (std::int64_t i = 0; i < y.size(2); ++i) {
      for (std::int64_t j = 0; j < y.size(3); ++j)
        visit(window(window(x, 2, i), 3, j), view::slice(view::slice(y, 2, i, 1), 3, j, 1));
    }
  }

  void forward(Forward& c) const {
    static const Formula average = [](Value x) { return detail::divided_sum(x, row_size()); };
    for_each_window(c.input(), c.output(), [&](const Tensor& window, const Tensor& y) {
      c.run(average, {window}, {y}, {.along = {2, 3}});
    });
  }
  void backward(Backward& c) const {
    static const Formula share = [](Value dy, Value count) { return dy / count; };
    // Windows overlap, so a half type rounds only the sum of their shares.
    const Tensor wide =
        is_half(c.input().dtype()) ? c.workspace(c.input().shape(), DType::f32) : Tensor();
    if (wide.defined()) c.copy(0, wide);
    const Destination sums =
        wide.defined() ? Destination(wide, Request::add) : c.partial_input_grad();
    for_each_window(sums.tensor(), c.output_grad(), [&](const Tensor& window, const Tensor& dy) {
      c.run(share, {dy, window.size(2) * window.size(3)}, {sums.with(window)});
    });
    if (wide.defined()) c.copy(wide, c.input_grad());
  }
};

const Registration<AdaptiveAvgPool2d> adaptive_avg_pool2d_layer;

}  // namespace

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size) {
  if (x.rank() == 3) return squeeze(adaptive_avg_pool2d(unsqueeze(x, 0), output_size), 0);
  return call(AdaptiveAvgPool2d{output_size}, {x});
}

}  // namespace spool
