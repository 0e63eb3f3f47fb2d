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

/// Brings a matrix into L2 a few cache lines at a time, while tiles compute. A block of b that is
/// packed straight from memory would leave the processor idle.
class Lookahead {
 public:
  /// It is to be there after so many calls of `fetch`.
  template <class T>
  Lookahead(Matrix<const T> x, std::int64_t calls) {
    if (x.column_stride != 1) x = x.transposed();
    row_ = reinterpret_cast<const char*>(x.data);
    row_bytes_ = x.columns * sizeof(T);
    step_ = x.row_stride * sizeof(T);
    rows_ = x.column_stride == 1 ? x.rows : 0;
    each_ = divide_up(rows_ * divide_up(row_bytes_, 64), calls);
  }

  HWY_INLINE void fetch() {
    for (std::int64_t n = 0; n < each_ && rows_ > 0; ++n) {
      __builtin_prefetch(row_ + offset_, 0, 2);
      if ((offset_ += 64) < row_bytes_) continue;
      offset_ = 0;
      row_ += step_;
      --rows_;
    }
  }

  /// A tile calls `fetch` once for so many terms.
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
  bool fetches_c = p.a.columns >= 32 && p.c.rows * p.c.row_stride > (16 << 10);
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
    for (std::int64_t last = count - 1; strip.fetches_c && last >= 0; last -= 64 / sizeof(T))
      unrolled<Rows>([&](int i) { hwy::Prefetch(c + i * p.c.row_stride + last); });

    hn::Vec<Full<T>> sums[Rows * Vectors];
    unrolled<Rows * Vectors>([&](int n) HWY_ATTR { sums[n] = hn::Zero(d); });
    const T* a = p.a.data;
    const T* b = p.b.at(0, j - back);
    for (std::int64_t first = 0; first < p.a.columns; first += Lookahead::terms) {
      if (strip.next_b != nullptr) strip.next_b->fetch();
      if (strip.next_a != nullptr && j + width >= columns.end) {
        unrolled<Rows * Lookahead::terms * sizeof(T) / 64>([&](int n) {
          hwy::Prefetch(strip.next_a + n % Rows * p.a.row_stride + first +
                        n / Rows * 64 / sizeof(T));
        });
      }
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
  const bool fetches_a = p.a.column_stride == 1 && p.c.rows * p.a.columns > (16 << 10);
  for (std::int64_t i = 0, rows = 0; i < p.c.rows; i += rows) {
    const std::int64_t left = p.c.rows - i;
    rows = left > tile_rows && left < 2 * std::int64_t{tile_rows}
               ? left / 2
               : std::min<std::int64_t>(left, tile_rows);
    strip.p.a.data = p.a.at(i, 0);
    strip.p.c.data = p.c.at(i, 0);
    if (fetches_a) strip.next_a = p.a.at(i + rows, 0);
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

/// A vector of b's numbers, whatever type they are stored in.
template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* numbers) {
  if constexpr (std::is_enum_v<Stored>) {
    const hn::RebindToUnsigned<D> words;
    const auto bits =
        hn::LoadU(hn::Rebind<std::uint16_t, D>(), reinterpret_cast<const std::uint16_t*>(numbers));
    if constexpr (std::is_same_v<Stored, Bf16Bits>) {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(words, bits)));
    } else if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    } else {
      // Highway's own emulation gets infinities and NaN wrong.
      const auto word = hn::PromoteTo(words, bits);
      const auto size = hn::And(word, hn::Set(words, 0x7FFF));
      const hn::RebindToSigned<D> integers;
      const auto is_below = [&](int bound) HWY_ATTR {
        return hn::RebindMask(d, hn::Lt(hn::BitCast(integers, size), hn::Set(integers, bound)));
      };
      const auto with_exponent = [&](std::uint32_t bias) HWY_ATTR {
        return hn::BitCast(d, hn::Add(hn::ShiftLeft<13>(size), hn::Set(words, bias << 23)));
      };
      const auto tiny =
          hn::Mul(hn::ConvertTo(d, hn::BitCast(integers, size)), hn::Set(d, 0x1p-24F));
      const auto value =
          hn::IfThenElse(is_below(0x400), tiny,
                         hn::IfThenElse(is_below(0x7C00), with_exponent(112), with_exponent(224)));
      return hn::Or(value, hn::BitCast(d, hn::ShiftLeft<16>(hn::Xor(word, size))));
    }
  } else {
    return hn::LoadU(d, numbers);
  }
}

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

/// `Rows` by `Columns` elements of c, each the dot product of a row of a and a column of b.
template <int Rows, int Columns, class T, class Stored>
HWY_INLINE void dot_products(const Product<T, Stored>& p, std::int64_t row, std::int64_t column) {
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
  for (std::int64_t k = 0; k + lanes < terms; k += lanes)
    unrolled<Rows * Columns>([&](int n) HWY_ATTR { sums[n] = add_terms(n, k, sums[n]); });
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
HWY_NOINLINE void row_of_dots(const Product<T, Stored>& given, std::int64_t row) {
  const Product<T, Stored> p = given;  // a copy, which the stores cannot alias
  std::int64_t column = 0;
  for (; column + Columns <= p.c.columns; column += Columns)
    dot_products<Rows, Columns>(p, row, column);
  for (; Columns > 4 && column + 4 <= p.c.columns; column += 4)
    dot_products<Rows, 4>(p, row, column);
  for (; column < p.c.columns; ++column) dot_products<Rows, 1>(p, row, column);
}

template <class T, class Stored>
void multiply_by_dots(const Product<T, Stored>& p) {
  if (p.c.rows == 1) return row_of_dots<1, 8>(p, 0);
  // Each group of rows finds the columns in the cache, where the first has left them.
  const std::int64_t width = std::max<std::int64_t>(256 / p.a.columns, 1) * 24;
  for (std::int64_t j = 0; j < p.c.columns; j += width) {
    const auto part = p.columns_of({j, std::min(j + width, p.c.columns)});
    std::int64_t row = 0;
    for (; row + 4 <= p.c.rows; row += 4) row_of_dots<4, tile_vectors == 4 ? 4 : 3>(part, row);
    for (; row < p.c.rows; ++row) row_of_dots<1, 8>(part, row);
  }
}

/// One term, for which a tile would take longer to set up than to compute.
template <class T>
void multiply_outer(const Product<T> p) {
  for (std::int64_t i = 0; i < p.c.rows; ++i) {
    const T factor = *p.a.at(i, 0);
    T* const c = p.c.at(i, 0);
    for_lanes<T>(p.c.columns, [&](auto d, std::int64_t j) HWY_ATTR {
      const auto term = hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, p.b.data + j), hn::Zero(d));
      hn::StoreU(p.adds ? hn::Add(hn::LoadU(d, c + j), term) : term, d, c + j);
    });
  }
}

/// Whether c does not lie by rows, and its sums are collected in a matrix that does. Otherwise each
/// chain would transpose its own.
template <class T>
bool collects_sums(const Product<T>& p) {
  return !p.c.is_by_rows() && p.a.columns > 2 * static_cast<std::int64_t>(p.chain) &&
         p.c.rows * odd_lines(p.c.columns) <= (256 << 10);
}

/// Whether the transposed product is faster: its tiles are fuller, or it has less to transpose.
template <class T>
bool prefers_transposed(const Product<T>& p) {
  const auto cycles = [](const Product<T>& q) {
    const std::int64_t terms = q.a.columns;
    const std::int64_t vectors = divide_up(q.c.columns, vector_size<T>);
    const std::int64_t chains = divide_up(terms, static_cast<std::int64_t>(q.chain));
    return q.c.rows * vectors * (terms / 2 + 4 * chains) +
           (q.b.is_by_rows() ? 0 : terms * q.c.columns / 3) +
           (q.c.is_by_rows() ? 0 : 2 * q.c.rows * q.c.columns * (collects_sums(q) ? 1 : chains));
  };
  if (p.c.rows == 1 || p.c.columns == 1) return p.c.rows > 1;
  return !(p.b.is_by_rows() && p.c.is_by_rows() && p.c.columns % vector_size<T> == 0) &&
         cycles(p.transposed()) < cycles(p);
}

/// Whether tiles read b where it lies about as fast as from panels.
template <class T>
bool is_good_unpacked(const Product<T>& p) {
  if (p.b.column_stride != 1 || p.c.columns < vector_size<T>) return false;
  const std::int64_t terms = std::min(p.a.columns, static_cast<std::int64_t>(p.chain));
  const std::int64_t row_bytes = std::max(std::abs(p.b.row_stride), p.c.columns) * sizeof(T);
  const std::int64_t b_bytes = terms * row_bytes;
  const bool is_panel = row_bytes <= 256 && row_bytes % 64 == 0;
  // Rows a multiple of 1 KB apart compete for a few sets of L1.
  const bool collides = row_bytes % 1024 == 0 && terms > 8;
  return is_panel || (b_bytes <= (24 << 10) && terms <= 64) || p.c.rows <= tile_rows ||
         (terms <= 16 && p.c.rows <= 24) || (b_bytes <= (512 << 10) && !collides && p.c.rows <= 48);
}

template <class T>
HWY_NOINLINE void multiply_chains(const Product<T>& p) {
  const bool packs = !is_good_unpacked(p);
  for_each_chain(p, [&](const Product<T>& part, Range later_terms) HWY_ATTR {
    if (packs) return multiply_packed(part, p.b.rows_of(later_terms));
    if (p.c.rows <= tile_rows || p.c.columns <= 256) return multiply_strips(part, {0, p.c.columns});
    for_each_block(part, 16 << 10, [&](Range columns) { multiply_strips(part, columns); });
  });
}

template <class T>
HWY_NOINLINE void multiply_by_tiles(Product<T> p) {
  p.chain = p.chosen_chain();
  if (prefers_transposed(p)) p = p.transposed();
  if (p.a.columns == 1 && p.b.is_by_rows() && p.c.is_by_rows()) return multiply_outer(p);
  if (collects_sums(p)) {
    const std::int64_t pitch = odd_lines(p.c.columns);
    thread_local KernelMemory memory;
    const Matrix<T> c =
        std::exchange(p.c, {memory.hold<T>(p.c.rows * pitch), p.c.rows, p.c.columns, pitch, 1});
    if (p.adds) put_matrix<T>(c, p.c, false);
    multiply_chains(p);
    return put_matrix<T>(p.c, c, false);
  }
  multiply_chains(p);
}

template <class T>
HWY_INLINE void multiply(const Product<T>& p) {
  if (p.chosen_chain() != Chain::by_lanes) return multiply_by_tiles(p);
  if (p.c.rows <= p.c.columns) return multiply_by_dots(p);
  multiply_by_dots(p.transposed());
}

/// Reads b as it lies. Unless that is by dot products, it is widened block by block, in the cache.
template <class Stored>
void multiply_half(Product<float, Stored> p) {
  p.chain = p.chosen_chain();
  if (p.chain == Chain::by_lanes) return multiply_by_dots(p);
  const auto multiply_block = [](const Product<float, Stored>& block) HWY_ATTR {
    const bool is_by_rows = block.b.is_by_rows();
    const Matrix<const Stored> lines = is_by_rows ? block.b : block.b.transposed();
    const std::int64_t pitch = odd_lines(lines.columns);
    thread_local KernelMemory memory;
    const Matrix<float> wide = {memory.hold<float>(lines.rows * pitch), lines.rows, lines.columns,
                                pitch, 1};
    for (std::int64_t i = 0; i < lines.rows; ++i) {
      for_lanes<float>(lines.columns, [from = lines.at(i, 0), to = wide.at(i, 0),
                                       ahead = lines.columns](auto d, std::int64_t j) HWY_ATTR {
        hwy::Prefetch(from + ahead + j);
        hn::StoreU(load_widened(d, from + j), d, to + j);
      });
    }
    multiply<float>(
        {block.a, is_by_rows ? wide : wide.transposed(), block.c, block.adds, block.chain});
  };
  for_each_chain(p, [&](const Product<float, Stored>& part, Range /*later_terms*/) HWY_ATTR {
    for_each_block(part, p.c.rows <= 24 ? 16 << 10 : block_bytes,
                   [&](Range columns) HWY_ATTR { multiply_block(part.columns_of(columns)); });
  });
}

void multiply_singles(const Product<float>& product) { multiply(product); }
void multiply_doubles(const Product<double>& product) { multiply(product); }
void multiply_bf16(const Product<float, Bf16Bits>& product) { multiply_half(product); }
void multiply_f16(const Product<float, F16Bits>& product) { multiply_half(product); }
void copy_singles(const Matrix<const float>& source, const Matrix<float>& target) {
  put_matrix(source, target, false);
}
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
HWY_EXPORT(multiply_bf16);
HWY_EXPORT(multiply_f16);
HWY_EXPORT(copy_singles);
HWY_EXPORT(add_singles);
HWY_EXPORT(add_doubles);

void multiply_alone(const Product<float>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_singles)(product);
}
void multiply_alone(const Product<double>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(product);
}
template <>
void multiply_alone(const Product<float, Bf16Bits>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_bf16)(product);
}
template <>
void multiply_alone(const Product<float, F16Bits>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_f16)(product);
}
void copy_matrix(const Matrix<const float>& source, const Matrix<float>& target) {
  HWY_DYNAMIC_DISPATCH(copy_singles)(source, target);
}
void add_matrix(const Matrix<const float>& source, const Matrix<float>& target) {
  HWY_DYNAMIC_DISPATCH(add_singles)(source, target);
}
void add_matrix(const Matrix<const double>& source, const Matrix<double>& target) {
  HWY_DYNAMIC_DISPATCH(add_doubles)(source, target);
}

}  // namespace spool::detail::cpu
#endif
