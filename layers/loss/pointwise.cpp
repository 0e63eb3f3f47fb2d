// Losses with one term for each element of a prediction x and of a target t of the same shape.

#include "spool/layers/authoring.h"
#include "spool/layers/loss/terms.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

/// `Derived` has `term(x, t, setting)`, and `gradients(dy, x, t, setting)`, which gives dy times
/// its derivatives by x and by t.
template <class Derived>
struct Pointwise : LossOptions {
  void declare(Fields& f) {
    f("reduction", reduction, "What to do with the terms.", {"none", "mean", "sum"});
  }
  double setting() const { return 0; }
  static Value average(Value x, Value t, Value s) {
    return detail::divided_sum(Derived::term(x, t, s), row_size());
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
  void keep(Keep& keep) const { keep.inputs(); }

  void forward(Forward& c) const {
    static const Formula terms = &Derived::term;
    static const Formula mean_term = &Derived::average;
    c.run(reduction == Reduction::mean ? mean_term : terms,
          {c.input(0), c.input(1), static_cast<const Derived&>(*this).setting()}, {c.output()});
  }
  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value count, Value x, Value t, Value s) {
      return Derived::gradients(dy / count, x, t, s);
    };
    const std::int64_t divisor = reduction == Reduction::mean ? c.input(0).count() : 1;
    c.run(gradient,
          {c.output_grad(), divisor, c.input(0), c.input(1),
           static_cast<const Derived&>(*this).setting()},
          {c.input_grad(0), c.input_grad(1)});
  }
};

// -t log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)) = softplus(x) - x t
struct BinaryCrossEntropy : Pointwise<BinaryCrossEntropy> {
  static constexpr LayerInfo info = {
      .name = "binary_cross_entropy_with_logits",
      .description =
          "The cross-entropy between target and sigmoid(logits), which have one shape, without "
          "overflow.",
      .inputs = {"logits", "target"},
  };
  static Value term(Value x, Value t, Value /*none*/) {
    const Value miss = select(x > 0, 1 - t, -t);  // 0 for an infinite logit that is right
    return select(miss == 0, 0, x * miss) + log1p(exp(-abs(x)));
  }
  static Values gradients(Value dy, Value x, Value t, Value /*none*/) {
    return {dy * (sigmoid(x) - t), dy * -x};
  }
};

struct MseLoss : Pointwise<MseLoss> {
  static constexpr LayerInfo info = {
      .name = "mse_loss",
      .description = "The square of the difference between two tensors of one shape.",
      .inputs = {"prediction", "target"},
  };
  static Value term(Value x, Value t, Value /*none*/) { return (x - t) * (x - t); }
  static Value average(Value x, Value t, Value /*none*/) {
    const Value down = detail::SquareRange().down;
    const Value plain = mean(term(x, t, 0));
    return select(plain < detail::infinity, plain, mean(term(x * down, t * down, 0)) / down / down);
  }
  static Values gradients(Value dy, Value x, Value t, Value /*none*/) {
    return {2 * dy * (x - t), 2 * dy * (t - x)};
  }
};

struct HuberLoss : Pointwise<HuberLoss> {
  static constexpr LayerInfo info = {
      .name = "huber_loss",
      .description =
          "Half the square of the difference between two tensors of one shape, which goes on in a "
          "straight line beyond delta.",
      .inputs = {"prediction", "target"},
  };
  double delta = 1;
  void declare(Fields& f) {
    f("delta", delta, "Where the square ends.", {.min = 0});
    Pointwise::declare(f);
  }
  double setting() const { return delta; }
  static Value term(Value x, Value t, Value most) {
    const Value within = minimum(abs(x - t), most);
    return within * (abs(x - t) - 0.5 * within);
  }
  static Values gradients(Value dy, Value x, Value t, Value most) {
    const Value slope = minimum(maximum(x - t, -most), most);
    return {dy * slope, dy * -slope};
  }
};

const Registration<BinaryCrossEntropy, MseLoss, HuberLoss> pointwise_losses;

/// Reduces `term(x, t)`, which gets both in their compute dtype.
template <class Terms>
Tensor composed_loss(std::string_view name, const Tensor& x, const Tensor& target,
                     Reduction reduction, const Terms& term) {
  return detail::named(name, [&] {
    detail::expect_floating(x);
    detail::expect_dtype("target", target, x.dtype());
    if (target.shape() != x.shape()) fail("target must be {}, not {}", x.shape(), target.shape());
    return detail::reduced(term(detail::widened(x), detail::widened(target)), reduction, x.dtype());
  });
}

/// The terms of a binary cross-entropy, from the log-probabilities of 1 and of 0.
Tensor binary_terms(const Tensor& log_yes, const Tensor& log_no, const Tensor& target,
                    const BinaryCrossEntropyOptions& options) {
  const auto weighted = [&](const Tensor& terms, const Tensor& weight) {
    if (!weight.defined()) return terms;
    if (!broadcasts_to(weight.shape(), target.shape()))
      fail("a weight {} does not broadcast to target {}", weight.shape(), target.shape());
    return terms * weight;
  };
  // An infinite logit that is right costs nothing.
  const auto part = [](const Tensor& share, const Tensor& log_p) {
    return share * where((share == 0) & isinf(log_p), 0, -log_p);
  };
  return weighted(part(weighted(target, options.pos_weight), log_yes) + part(1 - target, log_no),
                  options.weight);
}

}  // namespace

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const LossOptions& options) {
  return call(BinaryCrossEntropy{{options}}, {logits, target});
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  return call(MseLoss{{options}}, {prediction, target});
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, const HuberLossOptions& options) {
  return call(HuberLoss{{{options.reduction}}, options.delta}, {prediction, target});
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  return composed_loss("l1_loss", prediction, target, options.reduction,
                       [](const Tensor& x, const Tensor& t) { return abs(x - t); });
}

Tensor detail::weighted_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                  const BinaryCrossEntropyOptions& options) {
  return composed_loss("binary_cross_entropy_with_logits", logits, target, options.reduction,
                       [&](const Tensor& x, const Tensor& t) {
                         return binary_terms(log_sigmoid(x), log_sigmoid(-x), t, options);
                       });
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  return composed_loss("binary_cross_entropy", probabilities, target, options.reduction,
                       [&](const Tensor& p, const Tensor& t) {
                         return binary_terms(maximum(log(p), -100), maximum(log1p(-p), -100), t,
                                             options);
                       });
}

Tensor kl_div(const Tensor& log_probs, const Tensor& target, const KlDivOptions& options) {
  if (options.batchmean && options.reduction != Reduction::mean)
    fail("kl_div: batchmean is a kind of mean, so the reduction must be mean");
  const auto term = [&](const Tensor& x, const Tensor& t) {
    // What the target rules out adds nothing, also if its logarithm is minus infinity.
    const Tensor share = options.log_target ? exp(t) : t;
    const Tensor terms = share * where(share == 0, 0, (options.log_target ? t : log(t)) - x);
    return options.batchmean && x.rank() > 0 ? sum(terms, {Axes::range(1, x.rank())}) : terms;
  };
  return composed_loss("kl_div", log_probs, target, options.reduction, term);
}

}  // namespace spool
