#include <limits>

#include "spool/layers/authoring.h"
#include "spool/layers/composing.h"
#include "spool/layers/indexing.h"
#include "spool/layers/reduction.h"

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

/// The most extreme of each row along the last axis, in the order of `argsort`.
Tensor first_in_order(const Tensor& x, const TopkOptions& options) {
  if (options.largest) return max(x, {.axis = -1});
  if (!is_floating(x.dtype())) return min(x, {.axis = -1});
  // `min` would give NaN if there is one, but in order that comes last.
  const Tensor is_nan = isnan(x);
  return where(min(is_nan, {.axis = -1}), std::numeric_limits<double>::quiet_NaN(),
               min(where(is_nan, std::numeric_limits<double>::infinity(), x), {.axis = -1}));
}

/// The first `k` positions of `argsort` along the last axis. A long row is cut into blocks. The top
/// `k` all lie in the `k` blocks with the best elements, so only those are sorted.
Tensor top_positions(const Tensor& x, std::int64_t k, const TopkOptions& options) {
  constexpr std::int64_t block = 8;
  const auto head = [](const Tensor& rows, std::int64_t count) {
    return slice(rows, {.axis = -1, .end = count});
  };
  const std::int64_t size = x.size(-1);
  const std::int64_t blocks = size / block;
  if (blocks < 2 * k + 16 || x.rank() == max_rank || x.count() == 0)
    return head(argsort(x, {.descending = options.largest}), k);

  const Tensor cut =
      reshape(head(x, blocks * block), x.shape().with(-1, blocks).inserted(-1, block));
  // The blocks go back into their own order, so that equal elements keep theirs.
  const Tensor chosen = sort(top_positions(first_in_order(cut, options), k, options)).values;
  Tensor candidates =
      flatten(unsqueeze(chosen * block, -1) + detail::positions(block, x), x.rank() - 1);
  if (const std::int64_t rest = size % block; rest > 0) {
    const Tensor tail = detail::positions(rest, x) + (size - rest);
    candidates = concat({candidates, broadcast_to(tail, x.shape().with(-1, rest))}, -1);
  }
  const Tensor order = argsort(gather(x, -1, candidates), {.descending = options.largest});
  return gather(candidates, -1, head(order, k));
}

}  // namespace

Tensor argsort(const Tensor& x, const SortOptions& options) {
  // As in PyTorch, a tensor of rank 0 counts as one row along axis 0 or -1.
  if (x.rank() == 0 && x.defined()) return reshape(argsort(reshape(x, {1}), options), {});
  return call(Argsort{options}, {x});
}

Sorted sort(const Tensor& x, const SortOptions& options) {
  const Tensor indices = argsort(x, options);
  return {gather(x, options.axis, indices), indices};
}

Sorted topk(const Tensor& x, std::int64_t k, const TopkOptions& options) {
  if (x.rank() == 0 && k == 1) return sort(x, {.axis = options.axis});
  const int axis = resolve_axis(options.axis, x.shape(), "topk: axis");
  if (k < 0 || k > x.size(axis))
    fail("topk: k is {}, but axis {} of {} has size {}", k, options.axis, x.shape(), x.size(axis));
  const Tensor indices =
      transpose(top_positions(transpose(detach(x), axis, -1), k, options), axis, -1);
  return {gather(x, axis, indices), indices};
}

}  // namespace spool
