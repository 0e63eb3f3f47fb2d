// loss = -t log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)) = softplus(x) - x t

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

  static Value term(Value x, Value t) { return maximum(x, 0) - x * t + log1p(exp(-abs(x))); }

  void forward(Forward& c) const {
    static const Formula terms = &term;
    static const Formula average = [](Value x, Value t) { return mean(term(x, t)); };
    c.run(reduction == Reduction::mean ? average : terms, {c.input(0), c.input(1)}, {c.output()});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value x, Value t, Value count) {
      return Values{dy / count * (sigmoid(x) - t), -(dy / count) * x};
    };
    const std::int64_t divisor = reduction == Reduction::mean ? c.input(0).count() : 1;
    c.run(gradient, {c.output_grad(), c.input(0), c.input(1), divisor},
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
