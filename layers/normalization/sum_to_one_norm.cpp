// y = x / S, with S the sum of a row;  dx = (dy - sum(dy y)) / S

#include "spool/layers/normalization/along_axis.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

struct SumToOneNorm : detail::AlongAxis {
  static constexpr LayerInfo info = {
      .name = "sum_to_one_norm",
      .description =
          "x / sum(x). Entries may be negative, but a sum that is not positive is an error that "
          "names the row. From PaddlePaddle.",
      .inputs = {Port("data").in_place()},
  };

  void forward(Forward& c) const {
    static const Formula value = [](Value x) {
      // A row whose sum overflows is scaled down first.
      const Value factor = select(abs(sum(x)) < detail::infinity, 1, 0x1p-64);
      const Value total = select(factor == 1, sum(x), sum(x * 0x1p-64));
      require(total > 0, "the sum of a row must be positive, not {}", total);
      return Values{x * factor / total, total / factor};
    };
    const Tensor& x = c.input();
    const Tensor totals =
        c.stash(collapse(x.shape(), Axes(axis).resolve(x.shape())), compute_dtype(x.dtype()));
    c.run(value, {x}, {c.output(), totals}, {.along = axis});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value y, Value total) {
      return (dy - sum(dy * y)) / total;
    };
    static const Formula share = [](Value x, Value total) { return x / total; };
    const Tensor& output = c.unrounded_output(share, {c.input(), c.stashed()});
    c.run(gradient, {c.output_grad(), output, c.stashed()}, {c.input_grad()}, {.along = axis});
  }
};

const Registration<SumToOneNorm> sum_to_one_norm_layer;

}  // namespace

Tensor sum_to_one_norm(Tensor x, const AxisOptions& options) {
  return call(SumToOneNorm{{options}}, {std::move(x)});
}

}  // namespace spool
