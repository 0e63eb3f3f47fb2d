#include "spool/layers/authoring.h"
#include "spool/layers/indexing.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Argsort : SortOptions {
  static constexpr LayerInfo info = {
      .name = "argsort",
      .description =
          "The positions that put each row in order, as i64. Equal elements keep their order, and "
          "NaN counts as the largest.",
      .inputs = {Port("data").constant()},
  };
  void declare(Fields& f) {
    f("axis", axis, "The axis of a row.");
    f("descending", descending, "Whether the largest comes first.");
  }
  void infer(Inference& c) const {
    resolve_axis(axis, c.input().shape());
    c.output(c.input().shape(), DType::i64);
  }
  void solve(Solving& c) const {
    c.same_as_input();
    c.set_output_dtype(0, DType::i64);
  }
  void forward(Forward& c) const {
    c.backend().argsort(view::transpose(c.input(), axis, -1),
                        descending ? SortOrder::descending : SortOrder::ascending,
                        view::transpose(c.output(), axis, -1));
  }
};

const Registration<Argsort> argsort_layer;

}  // namespace

Tensor argsort(const Tensor& x, const SortOptions& options) { return call(Argsort{options}, {x}); }

Sorted sort(const Tensor& x, const SortOptions& options) {
  const Tensor indices = argsort(x, options);
  return {gather(x, options.axis, indices), indices};
}

Sorted topk(const Tensor& x, std::int64_t k, const TopkOptions& options) {
  const int axis = resolve_axis(options.axis, x.shape(), "topk: axis");
  if (k < 0 || k > x.size(axis))
    fail("topk: k is {}, but axis {} of {} has size {}", k, options.axis, x.shape(), x.size(axis));
  const Tensor indices = slice(argsort(x, {axis, options.largest}), {.axis = axis, .end = k});
  return {gather(x, axis, indices), indices};
}

}  // namespace spool
