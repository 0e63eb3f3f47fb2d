// loss = -t log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)) = softplus(x) - x t

#include <algorithm>

#include "spool/layers/authoring.h"
#include "spool/layers/loss.h"

namespace spool {
namespace {

struct BinaryCrossEntropy : LossOptions {
  static constexpr LayerInfo info = {
      .name = "binary_cross_entropy_with_logits",
      .description =
          "The cross-entropy between target and sigmoid(logits), which have one shape, without "
          "overflow.",
      .inputs = {"logits", "target"},
  };
  void declare(Fields& f) {
    f("reduction", reduction, "What to do with the terms.", {"none", "mean", "sum"});
  }

  void infer(Inference& c) const {
    c.expect_shape(1, c.input(0).shape());
    if (reduction == Reduction::none) return c.output_like(c.input(0), c.floating_dtype());
    c.output({}, c.floating_dtype());
  }

  void solve(Solving& c) const {
    c.same(c.input(0), c.input(1));
    if (reduction == Reduction::none) return c.same_as_input();
    c.output(0, 0);
  }

  void keep(Keep& keep) const {
    keep.input(0);
    keep.input(1);
  }

  double weight_of_term(const Tensor& x) const {
    return reduction == Reduction::mean
               ? 1 / static_cast<double>(std::max<std::int64_t>(x.count(), 1))
               : 1;
  }

  void forward(Forward& c) const {
    static const Formula loss = [](Value x, Value t, Value weight) {
      return weight * (maximum(x, 0) - x * t + log1p(exp(-abs(x))));
    };
    c.run(loss, {c.input(0), c.input(1), weight_of_term(c.input(0))}, {c.output()});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value x, Value t, Value weight) {
      return Values{dy * weight * (sigmoid(x) - t), -(dy * weight) * x};
    };
    c.run(gradient, {c.output_grad(), c.input(0), c.input(1), weight_of_term(c.input(0))},
          {c.input_grad(0), c.input_grad(1)});
  }
};

const Registration<BinaryCrossEntropy> binary_cross_entropy_layer;

}  // namespace

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const LossOptions& options) {
  return call(BinaryCrossEntropy{options}, {logits, target});
}

}  // namespace spool
