// data [..., D], weight [D] -> output [..., D]
//
//   y = x / sqrt(mean(x^2) + eps) weight

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

struct RmsNormLayer : Rowwise<RmsNormLayer>, RmsNormOptions {
  static constexpr LayerInfo info = {
      .name = "rms_norm",
      .description = "Divides data [..., D] by its root mean square, and scales by weight [D].",
      .inputs = {"data", "weight"},
  };
  void declare(Fields& f) { f("eps", eps, "Added to the mean square.", {.min = 0}); }
  std::array<Scalar, 1> numbers() const { return {eps}; }

  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank, "[..., D]");
    c.expect_shape(1, {c.input(0).size(-1)});
    c.output_like(c.input(0), c.floating_dtype());
  }
  static Value value(Value x, Value weight, Value epsilon) {
    const detail::Rescaled row(x, epsilon);
    const Value mean_square = row.squares() / row_size() + epsilon * row.factor * row.factor;
    return row.values * (1 / sqrt(mean_square)) * weight;
  }
};

const Registration<RmsNormLayer> rms_norm_layer;

}  // namespace

Tensor rms_norm(const Tensor& x, const Tensor& weight, const RmsNormOptions& options) {
  return call(RmsNormLayer{{}, options}, {x, weight});
}

}  // namespace spool
