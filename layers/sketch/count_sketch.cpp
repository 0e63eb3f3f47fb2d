// data [..., in_dim], h, s [in_dim] -> output [..., out_dim]
//
//   y[h[i]] += s[i] x[i];  dx[i] = s[i] dy[h[i]]

#include "spool/layers/sketch.h"
#include "spool/layers/sketch/tables.h"

namespace spool {
namespace {

struct CountSketch : CountSketchOptions {
  static constexpr LayerInfo info = {
      .name = "count_sketch",
      .description =
          "output[..., h[i]] += s[i] data[..., i], in a fixed order. h and s are [in_dim] or [1, "
          "in_dim]; h holds integers, or whole numbers in a floating dtype. From Apache MXNet.",
      .inputs = {"data", Port("h").constant(), Port("s").constant()},
      .alias = "_contrib_count_sketch",
  };
  void declare(Fields& f) {
    f("out_dim", out_dim, "The number of buckets.", {.min = 1, .required = true});
    f("processing_batch_size", processing_batch_size,
      "Accepted for MXNet's sake. It never changes the result.", {.min = 1});
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank, "[..., in_dim]");
    const DType dtype = c.floating_dtype();
    detail::check_tables(c, info, 0, 1, out_dim);
    c.output(c.input(0).shape().with(-1, out_dim), dtype);
  }

  void solve(Solving& c) const {
    detail::solve_tables(c, 0, 1);
    Shape& y = c.output(0, c.input(0).rank());
    c.same_but_axis(c.input(0), y, -1);
    c.is(y[-1], out_dim);
  }

  void keep(Keep& keep) const { keep.input(2); }

  void forward(Forward& c) const {
    const Tensor buckets = c.stash({c.input(1).count()}, DType::i64);
    detail::read_buckets(c, c.input(1), out_dim, buckets);
    c.backend().scatter_add(c.input(0), {-1, buckets, detail::as_vector(c.input(2))}, c.output());
  }

  void backward(Backward& c) const {
    c.backend().gather(c.output_grad(), {-1, c.stashed(), detail::as_vector(c.input(2))},
                       c.input_grad());
  }
};

const Registration<CountSketch> count_sketch_layer;

}  // namespace

Tensor count_sketch(const Tensor& x, const Tensor& h, const Tensor& s,
                    const CountSketchOptions& options) {
  return call(CountSketch{options}, {x, h, s});
}

}  // namespace spool
