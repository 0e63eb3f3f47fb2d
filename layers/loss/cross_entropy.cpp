// logits [N, C], label [N] -> output [], or [N] without a reduction
//
//   loss = -sum(target log_softmax(x))
//   target = weight ((1 - smoothing) one_hot(label) + smoothing / C)

#include "spool/layers/authoring.h"
#include "spool/layers/indexing.h"
#include "spool/layers/loss/terms.h"
#include "spool/layers/normalization/exponentials.h"

namespace spool {
namespace {

struct CrossEntropy {
  static constexpr LayerInfo info = {
      .name = "cross_entropy",
      .description =
          "The negative log-probability that softmax(logits [N, C]) gives each label [N], times "
          "its class's weight [C]. The mean divides by the weights of the labels that are not "
          "ignored, and is 0 if there are none.",
      .inputs = {"logits", Port("label").constant(), Port("weight").constant().optional()},
      .resources = {.workspace = true},
  };
  std::int64_t ignore_index = CrossEntropyOptions().ignore_index;
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
  void declare(Fields& f) {
    f("ignore_index", ignore_index, "A label that counts for nothing.");
    f("label_smoothing", label_smoothing,
      "The share of each target that is spread over all classes.", {.min = 0, .max = 1});
    f("reduction", reduction, "What to do with the N terms.", {"none", "mean", "sum"});
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 2, 2, "[N, C]");
    c.expect_integer(1);
    const Shape rows = {c.input(0).size(0)};
    if (c.input(1).shape() != rows)
      fail("logits {} need a label of {}, not {}", c.input(0).shape(), rows, c.input(1).shape());
    if (c.input(2).defined()) c.expect_shape(2, {c.input(0).size(1)});
    c.output(reduction == Reduction::none ? rows : Shape(), c.floating_dtype());
  }

  void solve(Solving& c) const {
    std::int64_t& rows = c.input(0, 2, 2)[0];
    c.same(rows, c.input(1, 1, 1)[0]);
    if (c.has_input(2)) c.same(c.input(0)[1], c.input(2, 1, 1)[0]);
    Shape& y = c.output(0, reduction == Reduction::none ? 1 : 0);
    if (y.rank() == 1) c.same(rows, y[0]);
  }

  void keep(Keep& keep) const { keep.inputs(); }

  static Value pick(Value row, Value label) { return sum(select(index_in_row() == label, row, 0)); }

  template <bool Weighted>
  static Values row_loss(Value x, Value label, Value weight, Value ignored, Value smoothing) {
    require(label == ignored || (label >= 0 && label < row_size()),
            "label {} is not one of the classes", label);
    const Value log_p = detail::Exponentials(x).log_probabilities();
    const Value terms = Weighted ? select(weight == 0, 0, weight * log_p) : log_p;
    // A class at minus infinity must not spoil a part that has no weight.
    const Value log_likelihood = select(smoothing == 1, 0, (1 - smoothing) * pick(terms, label)) +
                                 select(smoothing == 0, 0, sum(terms * (smoothing / row_size())));
    return {select(label == ignored, 0, 0 - log_likelihood),
            select(label == ignored, 0, Weighted ? pick(weight, label) : 1)};
  }

  template <bool Weighted>
  static Value gradient(Value dy, Value divisor, Value x, Value label, Value weight, Value ignored,
                        Value smoothing) {
    const detail::Exponentials exponentials(x);
    const Value target = select(index_in_row() == label, 1 - smoothing, 0) + smoothing / row_size();
    const Value p = exponentials.probabilities();
    const Value slope = Weighted ? p * sum(weight * target) - weight * target : p - target;
    return select(label == ignored || exponentials.total == 0, 0, slope * (dy / divisor));
  }

  static Operand or_one(const Tensor& weight) {
    return weight.defined() ? Operand(weight) : Operand(1);
  }

  void forward(Forward& c) const {
    static const Formula plain = &row_loss<false>;
    static const Formula weighted = &row_loss<true>;
    static const Formula total = [](Value loss, Value weight, Value is_mean) {
      const Value divisor = select(is_mean && sum(weight) != 0, sum(weight), 1);
      return Values{detail::divided_sum(loss, divisor), divisor};
    };
    const Tensor& x = c.input(0);
    const Tensor label = view::unsqueeze(c.input(1), 1);
    const auto scratch = [&] { return c.workspace(label.shape(), compute_dtype(x.dtype())); };
    const Tensor losses = reduction == Reduction::none ? view::unsqueeze(c.output(), 1) : scratch();
    const Tensor weights = scratch();
    c.run(c.input(2).defined() ? weighted : plain,
          {x, label, or_one(c.input(2)), ignore_index, label_smoothing}, {losses, weights},
          {.along = 1});
    if (reduction == Reduction::none) return;
    c.run(total, {losses, weights, reduction == Reduction::mean},
          {c.output(), c.stash({}, weights.dtype())});
  }

  void backward(Backward& c) const {
    static const Formula plain = &gradient<false>;
    static const Formula weighted = &gradient<true>;
    const Operand divisor = reduction == Reduction::none ? Operand(1) : Operand(c.stashed());
    c.run(c.input(2).defined() ? weighted : plain,
          {view::unsqueeze(c.output_grad(), -1), divisor, c.input(0),
           view::unsqueeze(c.input(1), 1), or_one(c.input(2)), ignore_index, label_smoothing},
          {c.input_grad()}, {.along = 1});
  }
};

const Registration<CrossEntropy> cross_entropy_layer;

/// The axis of the classes in [N, C, ...] or [C], after checking `weight` against it.
int class_axis(const Tensor& scores, const Tensor& weight) {
  if (scores.rank() == 0) fail("the scores must be [N, C, ...] or [C], not {}", scores.shape());
  const int axis = scores.rank() == 1 ? 0 : 1;
  if (weight.defined() && weight.shape() != Shape{scores.size(axis)})
    fail("weight must be [{}], not {}", scores.size(axis), weight.shape());
  return axis;
}

void expect_labels(const Tensor& scores, int axis, const Tensor& label) {
  if (!is_integer(label.dtype()) || label.shape() != scores.shape().without(axis)) {
    fail("scores {} need a label of {} integers, not {}{}", scores.shape(),
         scores.shape().without(axis), label.dtype(), label.shape());
  }
}

Tensor against_probabilities(const Tensor& logits, const Tensor& target,
                             const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    fail("label_smoothing must be a number from 0 to 1, not {}", smoothing);
  if (options.ignore_index >= 0) fail("probabilities have no label for ignore_index to name");
  const int axis = class_axis(logits, options.weight);
  Tensor shares = detail::widened(target);
  if (smoothing > 0) shares = shares * (1 - smoothing) + smoothing / logits.size(axis);
  if (options.weight.defined())
    shares = shares * detail::along_axis(detach(options.weight), axis, logits.rank());
  // A class at minus infinity must not spoil a row in which it has no share.
  const Tensor log_p = log_softmax(detail::widened(logits), {axis});
  const Tensor terms = -sum(shares * where((shares == 0) & isinf(log_p), 0, log_p), {axis});
  return detail::reduced(terms, options.reduction, logits.dtype());
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& label,
                     const CrossEntropyOptions& options) {
  if (is_floating(logits.dtype()) && is_floating(label.dtype()) && label.defined() &&
      label.shape() == logits.shape())
    return detail::named("cross_entropy",
                         [&] { return against_probabilities(logits, label, options); });
  const CrossEntropy layer{options.ignore_index, options.label_smoothing, options.reduction};
  if (logits.rank() == 2 || !logits.defined()) return call(layer, {logits, label, options.weight});

  const Tensor rows = detail::named("cross_entropy", [&] {
    const int axis = class_axis(logits, options.weight);
    expect_labels(logits, axis, label);
    return reshape(movedim(logits, axis, -1), {label.count(), logits.size(axis)});
  });
  const Tensor loss = call(layer, {rows, flatten(label), options.weight});
  return options.reduction == Reduction::none ? reshape(loss, label.shape()) : loss;
}

Tensor nll_loss(const Tensor& log_probs, const Tensor& label, const NllLossOptions& options) {
  return detail::named("nll_loss", [&] {
    detail::expect_floating(log_probs);
    const int axis = class_axis(log_probs, options.weight);
    expect_labels(log_probs, axis, label);
    const Tensor counts = label != options.ignore_index;
    const Tensor chosen = where(counts, label, 0);
    const Tensor picked =
        detail::widened(squeeze(gather(log_probs, axis, unsqueeze(chosen, axis)), axis));
    Tensor weights = cast(counts, picked.dtype());
    if (options.weight.defined())
      weights = weights *
                reshape(index_select(detach(options.weight), 0, flatten(chosen)), label.shape());
    const Tensor terms = where(weights == 0, 0, -picked) * weights;
    if (options.reduction != Reduction::mean)
      return detail::reduced(terms, options.reduction, log_probs.dtype());
    const Tensor total = sum(weights);
    return cast(sum(terms / where(total == 0, 1, total)), log_probs.dtype());
  });
}

}  // namespace spool
