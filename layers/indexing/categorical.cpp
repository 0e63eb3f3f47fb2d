// The largest of logits plus Gumbel noise is at each position with the probability softmax(logits).

#include "spool/layers/authoring.h"
#include "spool/layers/indexing.h"
#include "spool/layers/normalization/exponentials.h"

namespace spool {
namespace {

struct Categorical : AxisOptions {
  static constexpr LayerInfo info = {
      .name = "categorical",
      .description =
          "Draws a position in each row with the probabilities softmax(logits), as i64, in either "
          "mode. A row that has a NaN, or is all minus infinity, is an error.",
      .inputs = {Port("logits").constant()},
      .resources = {.random = true},
  };
  void declare(Fields& f) { f("axis", axis, "The axis of a row, which is removed."); }

  void infer(Inference& c) const {
    if (!is_floating(c.input().dtype()))
      fail("logits must have a floating dtype, not {}", c.input().dtype());
    if (c.input().size(axis) == 0)
      fail("the rows along axis {} of {} are empty", axis, c.input().shape());
    c.output(c.input().shape().without(axis), DType::i64);
  }
  void solve(Solving& c) const {
    Shape& x = c.input(0, 1);
    c.same_without_axis(x, c.output(0, x.rank() - 1), axis);
    c.set_output_dtype(0, DType::i64);
  }
  void forward(Forward& c) const {
    static const Formula draw = [](Value x, Value u) {
      require(max(x) > -detail::infinity,
              "the largest logit of a row must be finite or plus infinity, not {}", max(x));
      const Value noisy = detail::Exponentials(x).shifted - log(-log(maximum(u, 1e-30)));
      return min(select(noisy == max(noisy), index_in_row(), row_size() - 1));
    };
    const Tensor& x = c.input();
    c.run(draw, {x, c.random().uniform(x.shape())}, {view::unsqueeze(c.output(), axis)},
          {.along = axis});
  }
};

const Registration<Categorical> categorical_layer;

}  // namespace

Tensor categorical(const Tensor& logits, const AxisOptions& options) {
  return call(Categorical{options}, {logits});
}

}  // namespace spool
