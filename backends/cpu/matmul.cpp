// How products are shared between threads.

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/matrix.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cpu {
namespace {

/// Into how many shares the rows, the columns and the terms of a product are cut.
struct Cuts {
  /// Each prime factor of `parts` cuts what is longest, so that threads read little in common.
  /// Shares of the terms leave sums to add up, so terms count for a quarter.
  Cuts(std::int64_t all_rows, std::int64_t all_columns, std::int64_t all_terms, int parts) {
    for (int factor = 2; parts > 1; ++factor) {
      for (; parts % factor == 0; parts /= factor) {
        const std::int64_t height = all_rows / rows;
        const std::int64_t width = all_columns / columns;
        const bool is_deep =
            all_terms / terms >= 4 * std::max({height, width, std::int64_t{factor}});
        (is_deep ? terms : height >= width ? rows : columns) *= factor;
      }
    }
  }

  int rows = 1;
  int columns = 1;
  int terms = 1;
};

template <class T>
void multiply_together(Backend& backend, const Product<T>& whole, DType dtype) {
  const int parts = parts_for(backend.threads(), whole.work());
  if (parts == 1) return multiply_alone(whole);
  const std::int64_t rows = whole.c.rows;
  const std::int64_t columns = whole.c.columns;
  const Cuts cuts(rows, columns, whole.a.columns, parts);

  // Each piece packs one factor anew, which is cheap beside this much of the other.
  constexpr std::int64_t least_piece = 128;
  const bool is_tall = rows / cuts.rows >= columns / cuts.columns;
  const auto pieces = static_cast<int>(
      std::clamp<std::int64_t>(std::max(rows / cuts.rows, columns / cuts.columns) / least_piece, 1,
                               pieces_for(whole.work() / parts)));
  const int down = is_tall ? pieces : 1;
  const int across = is_tall ? 1 : pieces;

  const Tensor others =
      cuts.terms > 1 ? backend.empty({cuts.terms - 1, rows, columns}, dtype) : Tensor();
  for_each_piece(parts, pieces, [&](int n) {
    const int piece = n % pieces;
    const int part = n / pieces;
    const int layer = part / cuts.columns / cuts.rows;
    const Range own_rows = aligned_share(
        rows, 2, part / cuts.columns % cuts.rows * down + piece % down, cuts.rows * down);
    const Range own_columns = aligned_share(
        columns, 16, part % cuts.columns * across + piece % across, cuts.columns * across);
    if (own_rows.size() == 0 || own_columns.size() == 0) return;
    const Product<T> product =
        layer == 0 ? whole : Product<T>{whole.a, whole.b, matrix_of<T>(others, layer - 1), false};
    multiply_alone(
        product.part(own_rows, own_columns, share_of(whole.a.columns, layer, cuts.terms)));
  });
  if (cuts.terms == 1) return;
  for_each_range(backend.threads(), rows, 4 * columns * cuts.terms, [&](Range share) {
    for (int layer = 1; layer < cuts.terms; ++layer) {
      add_matrix(matrix_of<const T>(others, layer - 1).rows_of(share), whole.c.rows_of(share));
    }
  });
}

template <class T>
void multiply_batch(Backend& backend, const Tensor& a, const Tensor& b, Destination c) {
  const auto product = [&](std::int64_t item) {
    return Product<T>{matrix_of<const T>(a, item), matrix_of<const T>(b, item),
                      matrix_of<T>(c.tensor(), item), c.request() == Request::add};
  };
  const std::int64_t items = a.shape().before(-2).count();
  if (items < backend.threads()) {
    for (std::int64_t item = 0; item < items; ++item)
      multiply_together(backend, product(item), a.dtype());
    return;
  }
  for_each_range(backend.threads(), items, product(0).work(), [&](Range share) {
    for (std::int64_t item = share.begin; item < share.end; ++item) multiply_alone(product(item));
  });
}

}  // namespace

void CpuBackend::matmul(const Tensor& a, const Tensor& b, Destination c) {
  const DType dtype = compute_dtype(c.tensor().dtype());
  if (a.dtype() != dtype) return matmul(packed(*this, a, dtype), b, c);
  if (b.dtype() != dtype) return matmul(a, packed(*this, b, dtype), c);
  if (c.tensor().dtype() != dtype) {
    return with_staged_output(*this, c, contiguous_strides(c.tensor().shape()), dtype,
                              [&](Destination staged) { matmul(a, b, staged); });
  }
  const DenormalScope denormals(Denormals::flush);
  with_real_type(dtype, [&]<class T>(T) { multiply_batch<T>(*this, a, b, c); });
}

}  // namespace spool::detail::cpu
