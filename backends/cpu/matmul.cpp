// How products are shared between threads. Cuts of the rows and columns change no bit, and so may
// follow the threads.

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/layers_of_sums.h"

namespace spool::detail::cpu {
namespace {

/// Into how many layers the terms of each product are cut, where c is too small to share well.
/// Each layer but the first has a c of its own, and those are added up at the end.
template <class T, class Stored>
int layers_for(const Product<T, Stored>& product, std::int64_t items) {
  const std::int64_t longest = std::max(product.c.rows, product.c.columns);
  const std::int64_t deep_enough = product.a.columns / std::max<std::int64_t>(2 * longest, 256);
  const std::int64_t worth =
      std::max(product.work() >> 19, std::min<std::int64_t>(product.work() >> 17, 2));
  return layers_of_sums(std::min({deep_enough, worth, 16 / items}));
}

/// Into how many shares the rows and the columns of a product are cut.
struct Cuts {
  /// Each prime factor of `parts` cuts what is longest, so that threads read little in common.
  /// Shares that are still large are cut again, so that a thread which is early can help another.
  template <class T>
  Cuts(const Matrix<T>& c, std::int64_t terms, int parts, int most_pieces) {
    // A cut through the lines of c has two threads write beside each other in every one. That costs
    // as much as reading this many more terms in common.
    constexpr std::int64_t beside = 256;
    const auto longer = [&]() -> int& {
      return c.rows / rows * (terms + (c.is_by_rows() ? beside : 0)) >
                     c.columns / columns * (terms + (c.is_by_rows() ? 0 : beside))
                 ? rows
                 : columns;
    };
    for (int factor = 2; parts > 1; ++factor) {
      for (; parts % factor == 0; parts /= factor) longer() *= factor;
    }
    // Each piece packs one factor anew, which is cheap beside this much of the other.
    constexpr std::int64_t least_piece = 512;
    longer() *= static_cast<int>(std::clamp<std::int64_t>(
        std::max(c.rows / rows, c.columns / columns) / least_piece, 1, most_pieces));
  }

  int rows = 1;
  int columns = 1;
};

template <class T, class Stored>
void multiply_batch(Backend& backend, const Tensor& a, const Tensor& b, Destination c) {
  const auto product = [&](std::int64_t item) {
    return Product<T, Stored>{matrix_of<const T>(a, item), matrix_of<const Stored>(b, item),
                              matrix_of<T>(c.tensor(), item), c.request() == Request::add};
  };
  const Product<T, Stored> first = product(0);
  const std::int64_t items = a.shape().before(-2).count();
  if (items == 1 && parts_for(2, first.work()) == 1) return multiply_alone(first);

  const std::int64_t rows = first.c.rows;
  const std::int64_t columns = first.c.columns;
  const std::int64_t terms = first.a.columns;
  const int layers = layers_for(first, items);
  const Tensor others =
      layers > 1 ? backend.empty({items * (layers - 1), rows, columns}, a.dtype()) : Tensor();
  const auto own_sums = [&](std::int64_t item, int layer) {
    return matrix_of<T>(others, item * (layers - 1) + layer - 1);
  };

  const std::int64_t products = items * layers;
  const int threads = parts_for(backend.threads(), items * first.work());
  const int parts = cuts_for(threads, products);
  const Cuts cuts(first.c, terms / layers, parts,
                  parts == 1 ? 1 : pieces_for(first.work() / layers / parts));
  const int shares = cuts.rows * cuts.columns;
  for_each_range(threads, products * shares, first.work() / layers / shares + 1, [&](Range range) {
    for (std::int64_t n = range.begin; n < range.end; ++n) {
      const auto share = static_cast<int>(n % shares);
      const auto layer = static_cast<int>(n / shares % layers);
      const std::int64_t item = n / shares / layers;
      Product<T, Stored> whole =
          product(item).part({0, rows}, {0, columns}, aligned_share(terms, 16, layer, layers));
      whole.chain = whole.chosen_chain();
      const auto [down, across] =
          length_on_amx(whole.chain) > 0 ? std::pair(32, 32) : std::pair(2, 16);
      const Range own_rows = aligned_share(rows, down, share / cuts.columns, cuts.rows);
      const Range own_columns = aligned_share(columns, across, share % cuts.columns, cuts.columns);
      if (own_rows.size() == 0 || own_columns.size() == 0) continue;
      if (layer > 0) {
        whole.c = own_sums(item, layer);
        whole.adds = false;
      }
      multiply_alone(whole.part(own_rows, own_columns, {0, whole.a.columns}));
    }
  });
  if (layers == 1) return;
  for (std::int64_t item = 0; item < items; ++item) {
    for_each_range(threads, rows, 4 * columns * layers, [&](Range share) {
      for (int layer = 1; layer < layers; ++layer)
        add_matrix(own_sums(item, layer).rows_of(share), product(item).c.rows_of(share));
    });
  }
}

/// Whether a kernel reads this factor of a product in f32 as it lies.
bool is_readable_half(const Tensor& x) {
  return is_half(x.dtype()) && (x.strides()[-1] == 1 || x.strides()[-2] == 1);
}

}  // namespace

void CpuBackend::matmul(const Tensor& a, const Tensor& b, Destination c) {
  const Tensor& target = c.tensor();
  const DType dtype = compute_dtype(target.dtype());
  const bool takes_halves = dtype == DType::f32;
  if (takes_halves && is_readable_half(a) && a.size(-2) > b.size(-1))
    return matmul(view::transpose(b), view::transpose(a), c.with(view::transpose(target)));
  if (a.dtype() != dtype) return matmul(packed(*this, a, dtype), b, c);
  if (b.dtype() != dtype && !(takes_halves && is_readable_half(b)))
    return matmul(a, packed(*this, b, dtype), c);
  if (target.dtype() != dtype) {
    return with_staged_output(*this, c, dense_strides(target.shape(), target.strides()), dtype,
                              [&](Destination staged) { matmul(a, b, staged); });
  }
  const DenormalScope denormals(Denormals::flush);
  if (b.dtype() == DType::bf16) return multiply_batch<float, Bf16Bits>(*this, a, b, c);
  if (b.dtype() == DType::f16) return multiply_batch<float, F16Bits>(*this, a, b, c);
  with_real_type(dtype, [&]<class T>(T) { multiply_batch<T, T>(*this, a, b, c); });
}

}  // namespace spool::detail::cpu
