// indices [...], weight [count, width] -> output [..., width]

#include "spool/layers/authoring.h"
#include "spool/layers/linear.h"

namespace spool {
namespace {

struct EmbeddingLayer {
  static constexpr LayerInfo info = {
      .name = "embedding",
      .description =
          "The rows of weight [count, width] that the indices name. An index out of range is an "
          "error.",
      .inputs = {Port("indices").constant(), "weight"},
  };

  void infer(Inference& c) const {
    c.expect_integer(0);
    c.expect_rank(1, 2, 2, "[count, width]");
    c.output(c.input(0).shape().inserted(-1, c.input(1).size(1)), c.floating_dtype());
  }

  void solve(Solving& c) const {
    Shape& y = c.output(0, c.input(0).rank() + 1);
    c.same_without_axis(y, c.input(0), -1);
    c.same(y[-1], c.input(1, 2, 2)[1]);
  }

  void keep(Keep& keep) const { keep.input(0); }

  void forward(Forward& c) const {
    const Tensor index = reshaped(c.backend(), c.input(0), {c.input(0).count()});
    c.backend().gather(c.input(1), {0, index, Tensor()},
                       view::reshape(c.output(), {index.count(), c.input(1).size(1)}));
  }

  void backward(Backward& c) const {
    const Tensor index = reshaped(c.backend(), c.input(0), {c.input(0).count()});
    const Tensor dy = reshaped(c.backend(), c.output_grad(), {index.count(), c.input(1).size(1)});
    c.pass_rows(1, index, dy);
  }
};

const Registration<EmbeddingLayer> embedding_layer;

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  return call(EmbeddingLayer{}, {indices, weight});
}

}  // namespace spool
