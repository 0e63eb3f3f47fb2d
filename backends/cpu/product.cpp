// Matrix products on one thread. A block of b, which stays in L2, meets six rows of a at a time,
// which stay in L1. Either is first copied into the order in which tiles read it, if that pays.

#include <array>

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/product.cpp"
#include <hwy/foreach_target.h>

// After foreach_target.h.
#include <hwy/cache_control.h>

#include "spool/backends/cpu/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
constexpr std::int64_t vector_size = hn::MaxLanes(Full<T>());
/// Six rows of two vectors, and what they are fed with, fill sixteen registers.
constexpr int tile_rows = 6;
template <class T>
constexpr std::int64_t tile_columns = 2 * vector_size<T>;

constexpr std::int64_t block_bytes = 256 << 10;
constexpr std::int64_t block_terms = 256;
/// How many rows of a transposed a are packed at once: whole tiles, and whole cache lines.
constexpr std::int64_t packed_rows = 48;

/// Copies `b` as panels of [rows, Width], one after another. The last is filled up with zeros.
template <std::int64_t Width, class T>
HWY_NOINLINE void pack_panels(const Matrix<const T> b, T* HWY_RESTRICT target) {
  const std::int64_t whole = b.columns / Width * Width;
  const std::int64_t by_rows = b.column_stride == 1 ? whole : 0;
  // Several rows at a time, so that both sides move through whole cache lines.
  constexpr std::int64_t together = 8;
  for (std::int64_t first = 0; first < b.rows; first += together) {
    for (std::int64_t j = 0; j < by_rows; j += Width) {
      for (std::int64_t k = first; k < std::min(first + together, b.rows); ++k) {
        const T* from = b.data + k * b.row_stride + j;
        hwy::Prefetch(from + together * b.row_stride);
        with_widest<T>(Width, [&](auto d) HWY_ATTR {
          copy_row(d, from, Width, target + j * b.rows + k * Width);
        });
      }
    }
  }
  if (whole < b.columns) std::fill_n(target + whole * b.rows, Width * b.rows, T{0});
  for (std::int64_t j = by_rows; j < b.columns; j += Width) {
    const Matrix<const T> panel = b.columns_of({j, std::min(j + Width, b.columns)});
    put_matrix(panel, {target + j * b.rows, b.rows, panel.columns, Width, 1}, false);
  }
}

/// Up to `tile_rows` rows of a product. If b is packed, `b.column_stride` is a panel's height.
template <class T>
struct Strip {
  Product<T> p;
  bool is_packed;
  const T* next_a = nullptr;  // rows to fetch meanwhile
};

/// Covers `columns` with tiles of sums that stay in registers. The last reaches into the zeros of
/// a packed b, and otherwise moves back over columns that are done.
template <int Rows, int Vectors, class T>
HWY_NOINLINE void multiply_tiles(const Strip<T>& strip, Range columns) {
  const Full<T> d;
  constexpr std::int64_t width = Vectors * vector_size<T>;
  const Product<T> p = strip.p;  // a copy, which the stores cannot alias
  for (std::int64_t j = columns.begin; j < columns.end; j += width) {
    const std::int64_t count = std::min(width, columns.end - j);
    const std::int64_t back = strip.is_packed ? 0 : width - count;
    T* const c = p.c.at(0, j);
    for (std::int64_t last = count - 1; strip.is_packed && last >= 0; last -= 64 / sizeof(T))
      unrolled<Rows>([&](int i) { hwy::Prefetch(c + i * p.c.row_stride + last); });
    if (strip.next_a != nullptr && j < p.a.columns)
      unrolled<Rows>([&](int i) { hwy::Prefetch(strip.next_a + i * p.a.row_stride + j); });

    hn::Vec<Full<T>> sums[Rows * Vectors];
    unrolled<Rows * Vectors>([&](int n) HWY_ATTR { sums[n] = hn::Zero(d); });
    const T* a = p.a.data;
    const T* b = p.b.at(0, j - back);
    const std::int64_t next_panel =
        strip.is_packed ? tile_columns<T> * p.b.column_stride : tile_columns<T>;
    for (std::int64_t k = p.a.columns; k > 0; --k, a += p.a.column_stride, b += p.b.row_stride) {
      unrolled<Rows * Vectors>([&](int n) HWY_ATTR {
        const T* column = b + n % Vectors / 2 * next_panel + n % Vectors % 2 * vector_size<T>;
        sums[n] =
            hn::MulAdd(hn::Set(d, a[n / Vectors * p.a.row_stride]), hn::LoadU(d, column), sums[n]);
      });
    }

    if (count == width && p.c.column_stride == 1) {
      const auto place = [&](int n) {
        return c + n / Vectors * p.c.row_stride + n % Vectors * vector_size<T>;
      };
      if (p.adds) {
        unrolled<Rows * Vectors>(
            [&](int n) HWY_ATTR { sums[n] = hn::Add(hn::LoadU(d, place(n)), sums[n]); });
      }
      unrolled<Rows * Vectors>([&](int n) HWY_ATTR { hn::StoreU(sums[n], d, place(n)); });
    } else {
      std::array<T, Rows * width> tile;
      unrolled<Rows * Vectors>([&](int n)
                                   HWY_ATTR { hn::StoreU(sums[n], d, &tile[n * vector_size<T>]); });
      put_matrix<T>({&tile[back], Rows, count, width, 1}, p.c.part({0, Rows}, {j, j + count}),
                    p.adds);
    }
  }
}

template <int Rows, class T>
void multiply_strip(const Strip<T>& strip, Range columns) {
  const auto cover = [&]<int Vectors>(std::integral_constant<int, Vectors>, int next_vectors) {
    constexpr std::int64_t width = Vectors * vector_size<T>;
    const std::int64_t rest = columns.size() % width;
    const bool takes_rest =
        rest > next_vectors * vector_size<T> && (strip.is_packed || columns.end >= width);
    const std::int64_t end = takes_rest ? columns.end : columns.end - rest;
    if (end > columns.begin) multiply_tiles<Rows, Vectors>(strip, {columns.begin, end});
    columns.begin = end;
  };
  // Fewer than eight sums wait for each other's results.
  if constexpr (Rows <= 3) {
    if (!strip.is_packed) cover(std::integral_constant<int, Rows == 1 ? 8 : 4>(), 2);
  }
  // AVX-512 has registers for two panels at once.
  if constexpr (Rows > 3 && vector_size<T> * sizeof(T) == 64)
    cover(std::integral_constant<int, 4>(), 3);
  cover(std::integral_constant<int, 2>(), 1);
  cover(std::integral_constant<int, 1>(), 0);
}

template <class T>
HWY_INLINE void multiply_strip(const Strip<T>& strip, std::int64_t rows, Range columns) {
  static constexpr std::array by_rows = {multiply_strip<1, T>, multiply_strip<2, T>,
                                         multiply_strip<3, T>, multiply_strip<4, T>,
                                         multiply_strip<5, T>, multiply_strip<6, T>};
  by_rows[std::min<std::int64_t>(rows, tile_rows) - 1](strip, columns);
}

template <class T>
HWY_NOINLINE void multiply_unpacked(const Product<T>& p) {
  Strip<T> strip{p, false};
  for (std::int64_t i = 0; i < p.c.rows; i += tile_rows) {
    strip.p.a.data = p.a.at(i, 0);
    strip.p.c.data = p.c.at(i, 0);
    multiply_strip(strip, p.c.rows - i, {0, p.c.columns});
  }
}

template <class T>
void multiply_block(const Product<T>& p, bool packs_a) {
  thread_local KernelMemory memory;
  const std::int64_t terms = p.a.columns;
  const std::int64_t b_size = terms * round_up(p.b.columns, tile_columns<T>);
  T* const panels = memory.hold<T>(b_size + (packs_a ? packed_rows * terms : 0));
  T* const a_panels = panels + b_size;
  pack_panels<tile_columns<T>>(p.b, panels);
  Strip<T> strip{p, true};
  strip.p.b = {panels, terms, p.b.columns, tile_columns<T>, terms};
  for (std::int64_t i = 0; i < p.c.rows; i += tile_rows) {
    if (packs_a) {
      if (i % packed_rows == 0) {
        const Range rows = {i, std::min(i + packed_rows, p.c.rows)};
        pack_panels<tile_rows>(p.a.part(rows, {0, terms}).transposed(), a_panels);
      }
      strip.p.a = {a_panels + i % packed_rows * terms, tile_rows, terms, 1, tile_rows};
    } else {
      strip.p.a.data = p.a.at(i, 0);
      strip.next_a = p.a.column_stride == 1 ? p.a.at(i + tile_rows, 0) : nullptr;
    }
    strip.p.c.data = p.c.at(i, 0);
    multiply_strip(strip, p.c.rows - i, {0, p.c.columns});
  }
}

/// The size of the fewest equal pieces of `count` that are at most `most`, a multiple of `unit`.
constexpr std::int64_t even_piece(std::int64_t count, std::int64_t most, std::int64_t unit) {
  return count <= most ? count : round_up(divide_up(count, divide_up(count, most)), unit);
}

template <class T>
void multiply_packed(const Product<T>& p) {
  constexpr std::int64_t unit = tile_columns<T>;
  const bool packs_a =
      p.a.row_stride == 1 && p.a.column_stride > 16 && p.c.columns > 2 * unit && p.a.columns > 64;
  // Rows of a that meet only a few tiles need not fit in L1.
  const std::int64_t terms = even_piece(
      p.a.columns, p.c.columns <= 2 * unit && p.a.is_by_rows() ? 4 * block_terms : block_terms, 16);
  const std::int64_t width =
      even_piece(p.c.columns, block_bytes / std::int64_t{sizeof(T)} / terms / unit * unit, unit);
  for (std::int64_t j = 0; j < p.c.columns; j += width) {
    for (std::int64_t k = 0; k < p.a.columns; k += terms) {
      Product<T> block = p.part({0, p.c.rows}, {j, std::min(j + width, p.c.columns)},
                                {k, std::min(k + terms, p.a.columns)});
      block.adds = p.adds || k > 0;
      multiply_block(block, packs_a);
    }
  }
}

/// `Rows` by `Columns` elements of c, each the dot product of a row of a and a column of b.
template <int Rows, int Columns, class T>
HWY_INLINE void dot_products(const Product<T>& p, std::int64_t row, std::int64_t column) {
  const Full<T> d;
  constexpr std::int64_t lanes = vector_size<T>;
  const std::int64_t terms = p.a.columns;
  const T* a = p.a.at(row, 0);
  const T* b = p.b.at(0, column);
  const auto add_terms = [&](int n, std::int64_t k, hn::Vec<Full<T>> sum) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(d, a + n / Columns * p.a.row_stride + k),
                      hn::LoadU(d, b + n % Columns * p.b.column_stride + k), sum);
  };
  // The vector that ends with the row comes first, without the lanes that the others will see.
  const auto unseen = hn::Not(hn::FirstN(d, (lanes - terms % lanes) % lanes));
  hn::Vec<Full<T>> sums[Rows * Columns];
  unrolled<Rows * Columns>([&](int n) HWY_ATTR {
    sums[n] = hn::IfThenElseZero(unseen, add_terms(n, terms - lanes, hn::Zero(d)));
  });
  for (std::int64_t k = 0; k + lanes < terms; k += lanes)
    unrolled<Rows * Columns>([&](int n) HWY_ATTR { sums[n] = add_terms(n, k, sums[n]); });
  unrolled<Rows * Columns>([&](int n) HWY_ATTR {
    T& c = *p.c.at(row + n / Columns, column + n % Columns);
    c = (p.adds ? c : 0) + hn::GetLane(hn::SumOfLanes(d, sums[n]));
  });
}

template <int Rows, int Columns, class T>
HWY_NOINLINE void row_of_dots(const Product<T> p, std::int64_t row) {
  std::int64_t column = 0;
  for (; column + Columns <= p.c.columns; column += Columns)
    dot_products<Rows, Columns>(p, row, column);
  for (; column < p.c.columns; ++column) dot_products<Rows, 1>(p, row, column);
}

template <class T>
void multiply_by_dots(const Product<T>& p) {
  std::int64_t row = 0;
  for (; row + 4 <= p.c.rows; row += 4) row_of_dots<4, 3>(p, row);
  for (; row < p.c.rows; ++row) row_of_dots<1, 4>(p, row);
}

/// One term, for which a tile would take longer to set up than to compute.
template <class T>
void multiply_outer(const Product<T> p) {
  for (std::int64_t i = 0; i < p.c.rows; ++i) {
    const T factor = *p.a.at(i, 0);
    T* const c = p.c.at(i, 0);
    for_lanes<T>(p.c.columns, [&](auto d, std::int64_t j) HWY_ATTR {
      const auto start = p.adds ? hn::LoadU(d, c + j) : hn::Zero(d);
      hn::StoreU(hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, p.b.data + j), start), d, c + j);
    });
  }
}

/// Whether the transposed product is faster: its tiles are fuller, or it has less to transpose.
template <class T>
bool prefers_transposed(const Product<T>& p) {
  const auto cycles = [](const Product<T>& q) {
    const std::int64_t terms = q.a.columns;
    const std::int64_t vectors = divide_up(q.c.columns, vector_size<T>);
    return q.c.rows * vectors * terms / 2 + (q.b.is_by_rows() ? 0 : terms * q.c.columns / 2) +
           (q.c.is_by_rows() ? 0 : 2 * q.c.rows * q.c.columns * divide_up(terms, 4 * block_terms));
  };
  if (p.c.rows == 1 || p.c.columns == 1) return p.c.rows > 1;
  return cycles(p.transposed()) < cycles(p);
}

template <class T>
void multiply(const Product<T>& given) {
  const Product<T> p = prefers_transposed(given) ? given.transposed() : given;
  const std::int64_t terms = p.a.columns;
  if (terms == 1 && p.b.is_by_rows() && p.c.is_by_rows()) return multiply_outer(p);
  constexpr std::int64_t most_for_dots = 8;
  if (terms >= vector_size<T> && p.a.column_stride == 1 && p.b.row_stride == 1) {
    if (p.c.rows <= most_for_dots) return multiply_by_dots(p);
    if (p.c.columns <= most_for_dots) return multiply_by_dots(p.transposed());
  }
  if (p.b.column_stride == 1 && p.c.columns >= vector_size<T>) {
    const std::int64_t row_bytes = std::max(std::abs(p.b.row_stride), p.c.columns) * sizeof(T);
    const std::int64_t b_bytes = terms * row_bytes;
    // Rows a multiple of 1 KB apart compete for a few sets of L1.
    const bool collides = row_bytes % 1024 == 0 && terms > 8;
    if ((b_bytes <= (24 << 10) && terms <= 64) ||
        (b_bytes <= 2 * block_bytes && p.c.rows <= (collides ? tile_rows : 48))) {
      return multiply_unpacked(p);
    }
    if (p.c.rows <= tile_rows) {
      // A large b is read once, in as few streams as the processor can fetch ahead.
      constexpr std::int64_t streams = 16;
      for (std::int64_t k = 0; k < terms; k += streams) {
        Product<T> slab =
            p.part({0, p.c.rows}, {0, p.c.columns}, {k, std::min(k + streams, terms)});
        slab.adds = p.adds || k > 0;
        multiply_unpacked(slab);
      }
      return;
    }
  }
  multiply_packed(p);
}

void multiply_singles(const Product<float>& product) { multiply(product); }
void multiply_doubles(const Product<double>& product) { multiply(product); }
void add_singles(const Matrix<const float>& source, const Matrix<float>& target) {
  put_matrix(source, target, true);
}
void add_doubles(const Matrix<const double>& source, const Matrix<double>& target) {
  put_matrix(source, target, true);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(multiply_singles);
HWY_EXPORT(multiply_doubles);
HWY_EXPORT(add_singles);
HWY_EXPORT(add_doubles);

void multiply_alone(const Product<float>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_singles)(product);
}
void multiply_alone(const Product<double>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(product);
}
void add_matrix(const Matrix<const float>& source, const Matrix<float>& target) {
  HWY_DYNAMIC_DISPATCH(add_singles)(source, target);
}
void add_matrix(const Matrix<const double>& source, const Matrix<double>& target) {
  HWY_DYNAMIC_DISPATCH(add_doubles)(source, target);
}

}  // namespace spool::detail::cpu
#endif
