// Sorting as a bitonic network: one formula for each round of comparisons.

#include <bit>

#include "spool/core/backend/backend.h"
#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {

void Backend::argsort(const Tensor& x, SortOrder order, const Tensor& positions) {
  static const Formula number = [] { return index_in_row(); };
  // Rows are padded to a power of two, and the padding, known by its position, goes last.
  static const Formula exchange = [](Value a, Value b, Value i, Value j, Value size,
                                     Value descends) {
    const auto above = [](Value p, Value q) { return p > q || (is_nan(p) && !is_nan(q)); };
    const Value is_tie = i >= size || j >= size || !(above(a, b) || above(b, a));
    const Value swaps = select(is_tie, i > j, select(descends, above(b, a), above(a, b)));
    return Values{select(swaps, b, a), select(swaps, a, b), select(swaps, j, i),
                  select(swaps, i, j)};
  };
  if (x.count() == 0) return;
  const std::int64_t size = x.size(-1);
  const auto padded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
  const Tensor values = empty(x.shape().with(-1, padded), x.dtype());
  const Tensor places = empty(values.shape(), DType::i64);
  copy(*this, 0, values);
  copy(*this, x, view::slice(values, -1, 0, size));
  run(*this, number, {}, {places}, {.along = -1});

  for (std::int64_t sorted = 1; sorted < padded; sorted *= 2) {
    for (std::int64_t reach = sorted; reach > 0; reach /= 2) {
      // Two sorted runs meet with the second one mirrored.
      const auto halves = [&](const Tensor& all) {
        const Tensor pairs = view::reshape(all, {all.count() / (2 * reach), 2 * reach});
        return std::pair(view::slice(pairs, 1, 0, reach),
                         reach == sorted ? view::slice(pairs, 1, 2 * reach - 1, reach, -1)
                                         : view::slice(pairs, 1, reach, reach));
      };
      const auto [a, b] = halves(values);
      const auto [i, j] = halves(places);
      run(*this, exchange, {a, b, i, j, size, order == SortOrder::descending}, {a, b, i, j});
    }
  }
  copy(*this, view::slice(places, -1, 0, size), positions);
}

}  // namespace spool
