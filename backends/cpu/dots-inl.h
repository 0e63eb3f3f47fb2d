// Products of a few rows, where a lies by rows and b by columns: vectors run along the terms, so
// both factors are read as they lie, and b once.

#if defined(SPOOL_CPU_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_DOTS_INL_H
#undef SPOOL_CPU_DOTS_INL_H
#else
#define SPOOL_CPU_DOTS_INL_H
#endif

#include "spool/backends/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// Stores the sum of each run of `Width` lanes of `Count` vectors. Neighbours are added, and then
/// their sums, so a result does not depend on the runs beside it.
template <int Count, std::int64_t Width, class D, class T>
HWY_INLINE void add_up_lanes(D d, const hn::Vec<D>* vectors, T* totals) {
  if constexpr (Width == 1) {
    unrolled<Count>([&](int n) HWY_ATTR { hn::StoreU(vectors[n], d, totals + n * lanes_of(d)); });
  } else {
#if HWY_TARGET != HWY_SCALAR
    constexpr int half = (Count + 1) / 2;
    hn::Vec<D> pairs[half];
    unrolled<half>([&](int n) HWY_ATTR {
      const hn::Vec<D> low = vectors[2 * n];
      const hn::Vec<D> high = vectors[std::min(2 * n + 1, Count - 1)];
      pairs[n] = hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    });
    add_up_lanes<half, Width / 2>(d, pairs, totals);
#endif
  }
}

/// Each word of bf16 holds two numbers, which one instruction each turns into f32. So dot products
/// take the even terms of two vectors, and then the odd ones. This is how many terms go that way.
constexpr std::int64_t paired_terms(std::int64_t terms) {
  constexpr std::int64_t pair = 2 * vector_size<float>;
  return (terms - vector_size<float>) / pair * pair;
}

/// A copy of `a` that lies by rows. It is good until the thread makes the next.
template <class T>
HWY_NOINLINE Matrix<T> copy_by_rows(const Matrix<const T>& a) {
  thread_local KernelMemory memory;
  const std::int64_t pitch = odd_lines(a.columns);
  const Matrix<T> copy = {memory.hold<T>(a.rows * pitch), a.rows, a.columns, pitch, 1};
  put_matrix(a, copy, false);
  return copy;
}

/// Such a copy with its paired terms in the order that `paired_terms` describes.
inline Matrix<const float> in_paired_order(const Matrix<const float>& a) {
  const Matrix<float> copy = copy_by_rows(a);
#if HWY_TARGET != HWY_SCALAR
  const Full<float> d;
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t k = 0; k < paired_terms(a.columns); k += 2 * lanes_of(d)) {
      const auto low = hn::Load(d, copy.at(i, k));
      const auto high = hn::Load(d, copy.at(i, k + lanes_of(d)));
      hn::Store(hn::ConcatEven(d, high, low), d, copy.at(i, k));
      hn::Store(hn::ConcatOdd(d, high, low), d, copy.at(i, k + lanes_of(d)));
    }
  }
#endif
  return copy;
}

/// Where several groups of rows meet a block of b, only the first would wait for memory. So each
/// fetches its share of the next block.
struct Fetching {
  std::int64_t distance = 0;  // from a group's columns to its share, in numbers
  std::int64_t step = 0;      // in bytes, for each vector of terms
};

/// `Rows` by `Columns` elements of c, each the dot product of a row of a and a column of b.
template <int Rows, int Columns, class T, class Stored>
HWY_INLINE void dot_products(const Product<T, Stored>& p, std::int64_t row, std::int64_t column,
                             Fetching fetching) {
  const Full<T> d;
  constexpr std::int64_t lanes = vector_size<T>;
  const std::int64_t terms = p.a.columns;
  const T* a = p.a.at(row, 0);
  const Stored* b = p.b.at(0, column);
  const auto add_terms = [&](int n, std::int64_t k, hn::Vec<Full<T>> sum) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(d, a + n / Columns * p.a.row_stride + k),
                      load_widened(d, b + n % Columns * p.b.column_stride + k), sum);
  };
  // The vector that ends with the row comes first, without the lanes that the others will see.
  const auto unseen = hn::Not(hn::FirstN(d, (lanes - terms % lanes) % lanes));
  hn::Vec<Full<T>> sums[Rows * Columns];
  unrolled<Rows * Columns>([&](int n) HWY_ATTR {
    sums[n] = hn::IfThenElseZero(unseen, add_terms(n, terms - lanes, hn::Zero(d)));
  });
  // The processor does not fetch ahead well where several columns share a page. The next ones
  // usually lie right behind these.
  constexpr std::int64_t line = 64 / sizeof(Stored);
  const bool fetches = Rows == 1 && terms <= 32 * line && p.c.columns * terms > (line << 14);
  const Stored* const next = b + Columns * p.b.column_stride;
  const char* share = reinterpret_cast<const char*>(b + fetching.distance);
  const auto fetch_next = [&](std::int64_t k) {
    if (Rows > 1 && fetching.step > 0) {
      fetch<Cache::second>(share);
      if (lanes == line) fetch<Cache::second>(share + fetching.step / 2);
      share += fetching.step;
    }
    if (!fetches) return;
    unrolled<divide_up(Columns * lanes, line)>(
        [&](int n) { fetch(next + k * Columns + n * line); });
  };
  std::int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<Stored, Bf16Bits>) {
    const hn::RebindToUnsigned<Full<T>> words;
    for (; k < paired_terms(terms); k += 2 * lanes) {
      // One row takes both halves of a load at once, since eight loads would crowd out its sums.
      unrolled<2 * Rows * Columns>([&](int step) HWY_ATTR {
        if (step % (Rows * Columns) == 0) fetch_next(step == 0 ? k : k + lanes);
        const int n = Rows == 1 ? step / 2 : step % (Rows * Columns);
        const int half = Rows == 1 ? step % 2 : step / (Rows * Columns);
        const auto* pairs =
            reinterpret_cast<const std::uint16_t*>(b + n % Columns * p.b.column_stride + k);
        const auto both =
            hn::BitCast(words, hn::LoadU(hn::Repartition<std::uint16_t, Full<T>>(), pairs));
        const auto bits =
            half == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(words, 0xFFFF'0000));
        sums[n] = hn::MulAdd(hn::LoadU(d, a + n / Columns * p.a.row_stride + k + half * lanes),
                             hn::BitCast(d, bits), sums[n]);
      });
    }
  }
#endif
  for (; k + lanes < terms; k += lanes) {
    fetch_next(k);
    unrolled<Rows * Columns>([&](int n) HWY_ATTR { sums[n] = add_terms(n, k, sums[n]); });
  }
  std::array<T, round_up(std::int64_t{Rows} * Columns, lanes)> totals;
  add_up_lanes<Rows * Columns, lanes>(d, sums, totals.data());
  T* const corner = p.c.at(row, column);
  if (p.c.column_stride == 1 && Columns % 4 == 0) {
    unrolled<Rows>([&](int i) HWY_ATTR {
      const hn::CappedTag<T, 4> quad;
      for (std::int64_t j = 0; j < Columns; j += lanes_of(quad)) {
        T* const c = corner + i * p.c.row_stride + j;
        const auto total = hn::LoadU(quad, &totals[i * Columns + j]);
        hn::StoreU(p.adds ? hn::Add(hn::LoadU(quad, c), total) : total, quad, c);
      }
    });
    return;
  }
  unrolled<Rows * Columns>([&](int n) {
    T& c = corner[n / Columns * p.c.row_stride + n % Columns * p.c.column_stride];
    c = p.adds ? c + totals[n] : totals[n];
  });
}

template <int Rows, int Columns, class T, class Stored>
HWY_NOINLINE void row_of_dots(const Product<T, Stored>& given, std::int64_t row,
                              Fetching fetching = {}) {
  const Product<T, Stored> p = given;  // a copy, which the stores cannot alias
  std::int64_t column = 0;
  for (; column + Columns <= p.c.columns; column += Columns)
    dot_products<Rows, Columns>(p, row, column, fetching);
  for (; Columns > 4 && column + 4 <= p.c.columns; column += 4)
    dot_products<Rows, 4>(p, row, column, fetching);
  for (; column < p.c.columns; ++column) dot_products<Rows, 1>(p, row, column, fetching);
}

template <class T, class Stored>
void multiply_by_dots(const Product<T, Stored>& p) {
  if (p.c.rows == 1) return row_of_dots<1, 8>(p, 0);
  // Each group of rows finds the columns in the cache, where the first has left them.
  const std::int64_t width = std::max<std::int64_t>(256 / p.a.columns, 1) * 24;
  constexpr int columns = tile_vectors == 4 ? 4 : 3;
  const std::int64_t groups = (p.c.rows + 2) / 4;
  const bool fetches = groups > 1 && p.c.columns * p.a.columns > (1 << 19);
  const std::int64_t share = fetches ? columns * p.a.columns / groups : 0;
  const std::int64_t step = fetches ? columns * vector_size<T> * sizeof(Stored) / groups : 0;
  for (std::int64_t j = 0; j < p.c.columns; j += width) {
    const auto part = p.columns_of({j, std::min(j + width, p.c.columns)});
    std::int64_t row = 0;
    const auto fetching = [&] {
      return Fetching{width * p.b.column_stride + row / 4 * share, step};
    };
    for (; row + 4 <= p.c.rows; row += 4) row_of_dots<4, columns>(part, row, fetching());
    for (; row + 2 <= p.c.rows; row += 2) row_of_dots<2, 4>(part, row, fetching());
    for (; row < p.c.rows; ++row) row_of_dots<1, 8>(part, row);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
