// The diagonals and triangles of matrices.

#include <algorithm>

#include "spool/layers/composing.h"

namespace spool {
namespace {

/// [rows, columns]: the offset of the diagonal that each element of a matrix of `x` lies on.
Tensor diagonal_offsets(const Tensor& x) {
  if (x.rank() < 2) fail("data must be [..., rows, columns], not {}", x.shape());
  return detail::positions(x.size(-1), x) - unsqueeze(detail::positions(x.size(-2), x), 1);
}

Tensor zero_of(const Tensor& x) { return zeros({}, options_of(x)); }

}  // namespace

Tensor tril(const Tensor& x, std::int64_t offset) {
  return detail::named("tril", [&] { return where(diagonal_offsets(x) <= offset, x, zero_of(x)); });
}

Tensor triu(const Tensor& x, std::int64_t offset) {
  return detail::named("triu", [&] { return where(diagonal_offsets(x) >= offset, x, zero_of(x)); });
}

Tensor diagonal(const Tensor& x, const DiagonalOptions& options) {
  return detail::named("diagonal", [&] {
    const AxisMask both = Axes{options.axis1, options.axis2}.resolve(x.shape());
    const int first = resolve_axis(options.axis1, x.shape());
    const int second = resolve_axis(options.axis2, x.shape());
    const std::int64_t offset = std::clamp(options.offset, -x.size(first), x.size(second));
    const std::int64_t row = std::max<std::int64_t>(-offset, 0);
    const std::int64_t column = std::max<std::int64_t>(offset, 0);
    const std::int64_t count = std::min(x.size(first) - row, x.size(second) - column);
    // With the two axes joined into one, a diagonal is evenly spaced.
    const std::int64_t down = first < second ? x.size(second) : 1;
    const std::int64_t across = first < second ? 1 : x.size(first);
    const Tensor onward =
        slice(detail::rows_last(x, both),
              {.axis = -1, .start = row * down + column * across, .step = down + across});
    return concat({slice(onward, {.axis = -1, .end = count})}, -1);
  });
}

Tensor diag_embed(const Tensor& x, std::int64_t offset) {
  return detail::named("diag_embed", [&] {
    // Each row is filled with its element, of which the mask leaves one.
    const Tensor rows = pad(x, {.before = offset < 0 ? checked_count({-1 - offset}) + 1 : 0,
                                .after = std::max<std::int64_t>(offset, 0)});
    const Tensor filled =
        broadcast_to(unsqueeze(rows, -1), rows.shape().inserted(-1, rows.size(-1)));
    return where(diagonal_offsets(filled) == offset, filled, zero_of(x));
  });
}

Tensor diag(const Tensor& x, std::int64_t offset) {
  if (x.rank() != 1 && x.rank() != 2)
    fail("diag: data must be a vector or a matrix, not {}", x.shape());
  return x.rank() == 1 ? diag_embed(x, offset) : diagonal(x, {.offset = offset});
}

}  // namespace spool
