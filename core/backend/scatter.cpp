// The scatters that choose among values, made of sorting, gathering and the scatter that adds.

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {

void Backend::scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& y) {
  static const Formula first_if_none = [](Value winner) { return maximum(winner, 0); };
  static const Formula choose = [](Value winner, Value fresh, Value old) {
    return select(winner >= 0, fresh, old);
  };
  if (index.count() == 0) return;
  // All that name one position are equal, so the last of them wins.
  const Tensor winners = empty({y.size(axis)}, DType::i64);
  scatter_argmax(index, index, winners);
  const Tensor sources = empty_like(winners);
  run(*this, first_if_none, {winners}, {sources});
  const Tensor fresh = empty(y.shape(), x.dtype());
  gather(x, {axis, sources, Tensor()}, fresh);
  const Shape along_axis = Shape::filled(y.rank(), 1).with(axis, y.size(axis));
  run(*this, choose, {view::reshape(winners, along_axis), fresh, y}, {y});
}

// Sorted by target and then by value, each target's winner is the last of its run.
void Backend::scatter_argmax(const Tensor& x, const Tensor& index, const Tensor& winners) {
  static const Formula flat_target = [](Value j, Value count, Value targets) {
    require(j >= 0 && j < targets, "index {} is out of range", j);
    return quotient(index_in_row(), count) * targets + j;
  };
  static const Formula vote = [](Value target, Value next, Value i, Value count) {
    return select(target != next, i % count + 1, 0);
  };
  static const Formula less_one = [](Value votes) { return votes - 1; };
  const std::int64_t total = x.count();
  if (total == 0) return copy(*this, -1, winners);
  const auto picked = [&](const Tensor& values, const Tensor& positions) {
    Tensor result = empty({total}, DType::i64);
    gather(values, {0, positions, Tensor()}, result);
    return result;
  };
  const auto order_of = [&](const Tensor& values) {
    Tensor result = empty({total}, DType::i64);
    argsort(values, SortOrder::ascending, result);
    return result;
  };
  const Tensor targets = empty({total}, DType::i64);
  run(*this, flat_target, {index, x.size(-1), winners.size(-1)},
      {view::reshape(targets, x.shape())});
  const Tensor by_value = order_of(reshaped(*this, x, {total}));
  const Tensor order = picked(by_value, order_of(picked(targets, by_value)));
  const Tensor sorted = picked(targets, order);

  const Tensor next = empty_like(sorted);
  copy(*this, -1, next);
  copy(*this, view::slice(sorted, 0, 1, total - 1), view::slice(next, 0, 0, total - 1));
  // Only reals can be added by index, and f64 holds any position exactly.
  const Tensor votes = empty({total}, DType::f64);
  run(*this, vote, {sorted, next, order, x.size(-1)}, {votes});
  const Tensor sums = empty({winners.count()}, DType::f64);
  scatter_add(votes, {0, sorted, Tensor()}, sums);
  run(*this, less_one, {view::reshape(sums, winners.shape())}, {winners});
}

}  // namespace spool
