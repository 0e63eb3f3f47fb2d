// Products by tiles of sums in registers. A block of b, which stays in L2, meets six rows of a at a
// time, which stay in L1. Either is first copied into the order in which tiles read it, if that
// pays.

#if defined(SPOOL_CPU_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_TILES_INL_H
#undef SPOOL_CPU_TILES_INL_H
#else
#define SPOOL_CPU_TILES_INL_H
#endif

#include <array>

#include "spool/backends/cpu/copy-inl.h"
#include "spool/backends/cpu/kernel_memory.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
constexpr std::int64_t vector_size = hn::MaxLanes(Full<T>());
/// Six rows of two vectors, and what they are fed with, fill sixteen registers. AVX-512 has 32.
constexpr int tile_rows = 6;
constexpr int tile_vectors = vector_size<float> == 16 ? 4 : 2;
template <class T>
constexpr std::int64_t tile_columns = tile_vectors * vector_size<T>;

/// It leaves room in L2 for the next block, and for another thread on the same core.
constexpr std::int64_t block_bytes = (tile_vectors == 4 ? 384 : 256) << 10;
/// How many rows of a transposed a are packed at once: whole tiles, and whole cache lines.
constexpr std::int64_t packed_rows = 48;
/// How many of those are kept for the next blocks of b.
constexpr std::int64_t kept_rows = 32 * packed_rows;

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
        fetch(from + together * b.row_stride);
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

/// Brings a matrix into L2 a few cache lines at a time, while tiles compute. A block of b that is
/// packed straight from memory would leave the processor idle.
class Lookahead {
 public:
  /// It is to be there after so many calls of `advance`.
  template <class T>
  Lookahead(Matrix<const T> x, std::int64_t calls) {
    if (x.column_stride != 1) x = x.transposed();
    row_ = reinterpret_cast<const char*>(x.data);
    row_bytes_ = x.columns * sizeof(T);
    step_ = x.row_stride * sizeof(T);
    rows_ = x.column_stride == 1 ? x.rows : 0;
    each_ = divide_up(rows_ * divide_up(row_bytes_, 64), calls);
  }

  HWY_INLINE void advance() {
    for (std::int64_t n = 0; n < each_ && rows_ > 0; ++n) {
      fetch<Cache::second>(row_ + offset_);
      offset_ += 64;
      if (offset_ < row_bytes_) continue;
      offset_ = 0;
      row_ += step_;
      --rows_;
    }
  }

  /// A tile calls `advance` once for so many terms.
  static constexpr std::int64_t terms = 32;

 private:
  const char* row_;
  std::int64_t offset_ = 0;
  std::int64_t row_bytes_;
  std::int64_t step_;
  std::int64_t rows_;
  std::int64_t each_;
};

/// Up to `tile_rows` rows of a product. If b is packed, `b.column_stride` is a panel's height.
template <class T>
struct Strip {
  Product<T> p;
  bool is_packed;
  Lookahead* next_b = nullptr;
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
    hn::Vec<Full<T>> sums[Rows * Vectors];
    unrolled<Rows * Vectors>([&](int n) HWY_ATTR { sums[n] = hn::Zero(d); });
    const T* a = p.a.data;
    const T* b = p.b.at(0, j - back);
    for (std::int64_t first = 0; first < p.a.columns; first += Lookahead::terms) {
      if (strip.next_b != nullptr) strip.next_b->advance();
      for (std::int64_t k = std::min(Lookahead::terms, p.a.columns - first); k > 0; --k) {
        unrolled<Rows * Vectors>([&](int n) HWY_ATTR {
          sums[n] = hn::MulAdd(hn::Set(d, a[n / Vectors * p.a.row_stride]),
                               hn::LoadU(d, b + n % Vectors * vector_size<T>), sums[n]);
        });
        a += p.a.column_stride;
        b += p.b.row_stride;
      }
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
    } else if (has_masked_moves && p.c.column_stride == 1) {
      unrolled<Vectors>([&](int v) HWY_ATTR {
        const std::int64_t first = v * vector_size<T> - back;
        const auto before = [&](std::int64_t edge) HWY_ATTR {
          return hn::FirstN(d, std::clamp<std::int64_t>(edge - first, 0, vector_size<T>));
        };
        const auto mask = hn::AndNot(before(0), before(count));
        unrolled<Rows>([&](int i) HWY_ATTR {
          put_lanes(d, sums[i * Vectors + v], mask, c + i * p.c.row_stride + first, p.adds);
        });
      });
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
  if constexpr (Rows == 1 || (Rows <= 3 && tile_vectors == 2)) {
    if (!strip.is_packed) cover(std::integral_constant<int, Rows == 1 ? 8 : 4>(), 8);
  }
  if constexpr (tile_vectors == 4) {
    cover(std::integral_constant<int, 4>(), 3);
    cover(std::integral_constant<int, 3>(), 2);
  }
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

/// Covers all rows with strips. The last two share their rows evenly, since thin ones are slow.
/// With `next_b`, b is packed.
template <class T>
HWY_NOINLINE void multiply_strips(const Product<T>& p, Range columns, Lookahead* next_b = nullptr) {
  Strip<T> strip{p, next_b != nullptr, next_b};
  for (std::int64_t i = 0, rows = 0; i < p.c.rows; i += rows) {
    const std::int64_t left = p.c.rows - i;
    rows = left > tile_rows && left < 2 * std::int64_t{tile_rows}
               ? left / 2
               : std::min<std::int64_t>(left, tile_rows);
    strip.p.a.data = p.a.at(i, 0);
    strip.p.c.data = p.c.at(i, 0);
    multiply_strip(strip, rows, columns);
  }
}

/// Calls `body(part, later_terms)` for each chain, with the terms of the next.
template <class T, class Stored, class Body>
HWY_INLINE void for_each_chain(const Product<T, Stored>& p, const Body& body) {
  const auto length = static_cast<std::int64_t>(p.chain);
  if (length >= p.a.columns) return body(p, Range{0, 0});
  for (std::int64_t k = 0; k < p.a.columns; k += length) {
    const std::int64_t end = std::min(k + length, p.a.columns);
    auto part = p.part({0, p.c.rows}, {0, p.c.columns}, {k, end});
    part.adds = p.adds || k > 0;
    body(part, Range{end, std::min(end + length, p.a.columns)});
  }
}

/// Calls `body(columns)` for nearly equal runs of columns, in each of which b has at most `bytes`.
template <class T, class Stored, class Body>
HWY_INLINE void for_each_block(const Product<T, Stored>& p, std::int64_t bytes, const Body& body) {
  constexpr std::int64_t unit = tile_columns<T>;
  const std::int64_t units = bytes / std::int64_t{sizeof(T)} / p.a.columns / unit;
  const std::int64_t width = even_piece(p.c.columns, std::max<std::int64_t>(units, 1) * unit, unit);
  for (std::int64_t j = 0; j < p.c.columns; j += width)
    body(Range{j, std::min(j + width, p.c.columns)});
}

/// For the terms of one chain. `later_terms` are b's for the next.
template <class T>
void multiply_packed(const Product<T>& p, const Matrix<const T>& later_terms) {
  constexpr std::int64_t unit = tile_columns<T>;
  const std::int64_t terms = p.a.columns;
  const bool packs_a =
      p.a.row_stride == 1 && p.a.column_stride > 16 && p.c.columns > unit && terms > 64;
  const bool keeps_a = packs_a && terms * p.c.columns * std::int64_t{sizeof(T)} > block_bytes;
  if (keeps_a && p.c.rows > kept_rows) {
    const std::int64_t half = round_up(p.c.rows / 2, packed_rows);
    for (const Range rows : {Range{0, half}, Range{half, p.c.rows}})
      multiply_packed(p.part(rows, {0, p.c.columns}, {0, terms}), later_terms);
    return;
  }
  thread_local KernelMemory a_memory;
  thread_local KernelMemory b_memory;
  const std::int64_t held_rows = keeps_a ? round_up(p.c.rows, packed_rows) : packed_rows;
  T* const a_panels = packs_a ? a_memory.hold<T>(held_rows * terms) : nullptr;
  const std::int64_t block_columns = block_bytes / std::int64_t{sizeof(T)} / terms;
  for_each_block(p, block_bytes, [&](Range columns) HWY_ATTR {
    Product<T> block = p.columns_of(columns);
    const std::int64_t tiles = divide_up(p.c.rows, tile_rows) * divide_up(columns.size(), unit);
    Lookahead next_b(
        columns.end < p.c.columns
            ? p.b.columns_of({columns.end, std::min(columns.end + columns.size(), p.c.columns)})
            : later_terms.columns_of({0, std::min(p.c.columns, block_columns)}),
        tiles * divide_up(terms, Lookahead::terms));
    T* const panels = b_memory.hold<T>(terms * round_up(block.b.columns, unit));
    pack_panels<unit>(block.b, panels);
    block.b = {panels, terms, block.b.columns, unit, terms};
    if (!packs_a) return multiply_strips(block, {0, columns.size()}, &next_b);
    Strip<T> strip{block, true, &next_b};
    for (std::int64_t i = 0; i < p.c.rows; i += tile_rows) {
      T* const a_panel = a_panels + i % held_rows * terms;
      if (i % packed_rows == 0 && (!keeps_a || columns.begin == 0)) {
        const Range rows = {i, std::min(i + packed_rows, p.c.rows)};
        pack_panels<tile_rows>(p.a.rows_of(rows).transposed(), a_panel);
      }
      strip.p.a = {a_panel, tile_rows, terms, 1, tile_rows};
      strip.p.c.data = block.c.at(i, 0);
      multiply_strip(strip, p.c.rows - i, {0, block.c.columns});
    }
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
