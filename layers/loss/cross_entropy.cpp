// logits [N, C], label [N] -> output [], or [N] without a reduction
//
//   loss = -sum(target log_softmax(x)), with target = (1 - smoothing) one_hot(label) + smoothing /
//   C

#include "spool/layers/authoring.h"
#include "spool/layers/loss.h"
#include "spool/layers/normalization/exponentials.h"

namespace spool {
namespace {

struct CrossEntropy : CrossEntropyOptions {
  static constexpr LayerInfo info = {
      .name = "cross_entropy",
      .description =
          "The negative log-probability that softmax(logits [N, C]) gives each label [N]. The mean "
          "is over "
          "the labels that are not ignored, and is 0 if there are none.",
      .inputs = {"logits", Port("label").constant()},
      .resources = {.workspace = true},
  };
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
    c.output(reduction == Reduction::none ? rows : Shape(), c.floating_dtype());
  }

  void solve(Solving& c) const {
    std::int64_t& rows = c.input(0, 2, 2)[0];
    c.same(rows, c.input(1, 1, 1)[0]);
    Shape& y = c.output(0, reduction == Reduction::none ? 1 : 0);
    if (y.rank() == 1) c.same(rows, y[0]);
  }

  void keep(Keep& keep) const {
    keep.input(0);
    keep.input(1);
  }

  void forward(Forward& c) const {
    static const Formula row_loss = [](Value x, Value label, Value ignored, Value smoothing) {
      require(label == ignored || (label >= 0 && label < row_size()),
              "label {} is not one of the classes", label);
      const Value log_p = detail::Exponentials(x).log_probabilities();
      const Value of_label = sum(select(index_in_row() == label, log_p, 0));
      // A class at minus infinity must not spoil a part that has no weight.
      const Value log_likelihood = select(smoothing == 1, 0, (1 - smoothing) * of_label) +
                                   select(smoothing == 0, 0, smoothing * mean(log_p));
      return select(label == ignored, 0, 0 - log_likelihood);
    };
    static const Formula total = [](Value loss, Value label, Value ignored, Value is_mean) {
      const Value divisor = select(is_mean, maximum(sum(label != ignored), 1), 1);
      return Values{sum(loss) / divisor, divisor};
    };
    const Tensor& x = c.input(0);
    const Tensor& label = c.input(1);
    const Tensor losses = reduction == Reduction::none
                              ? c.output()
                              : c.workspace(label.shape(), compute_dtype(x.dtype()));
    c.run(row_loss, {x, view::unsqueeze(label, 1), ignore_index, label_smoothing},
          {view::unsqueeze(losses, 1)}, {.along = 1});
    if (reduction == Reduction::none) return;
    c.run(total, {losses, label, ignore_index, reduction == Reduction::mean},
          {c.output(), c.stash({}, DType::i64)});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value divisor, Value x, Value label, Value ignored,
                                       Value smoothing) {
      const detail::Exponentials exponentials(x);
      const Value target =
          select(index_in_row() == label, 1 - smoothing, 0) + smoothing / row_size();
      return select(label == ignored || exponentials.total == 0, 0,
                    (exponentials.probabilities() - target) * (dy / divisor));
    };
    const Operand divisor = reduction == Reduction::none ? Operand(1) : Operand(c.stashed());
    c.run(gradient,
          {view::unsqueeze(c.output_grad(), -1), divisor, c.input(0),
           view::unsqueeze(c.input(1), 1), ignore_index, label_smoothing},
          {c.input_grad()}, {.along = 1});
  }
};

const Registration<CrossEntropy> cross_entropy_layer;

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& label,
                     const CrossEntropyOptions& options) {
  return call(CrossEntropy{options}, {logits, label});
}

}  // namespace spool
