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

/// Brings a matrix into L2 a few cache lines at a time, while tiles compute. A factor that is first
/// read straight from memory would leave the processor idle.
class Lookahead {
 public:
  /// `x` is to be there after so many calls of `advance`.
  template <class T>
  Lookahead(Matrix<const T> x, std::int64_t calls) {
    if (x.column_stride != 1) x = x.transposed();
    if (x.row_stride == x.columns) x = {x.data, 1, x.rows * x.columns, 0, x.column_stride};
    row_ = reinterpret_cast<const char*>(x.data);
    row_bytes_ = x.columns * sizeof(T);
    step_ = x.row_stride * sizeof(T);
    rows_ = x.column_stride == 1 && x.columns > 0 ? x.rows : 0;
    each_ = divide_up(rows_ * divide_up(row_bytes_, 64), calls);
  }
  /// `x` is to be there when the tiles of `product` are done.
  template <class T>
  Lookahead(const Matrix<const T>& x, const Product<T>& product)
      : Lookahead(x, divide_up(product.c.rows, tile_rows) *
                         divide_up(product.c.columns, tile_columns<T>) *
                         divide_up(product.a.columns, terms)) {}

  /// Returns how many of the terms that are `left` a tile should take before it calls again.
  HWY_INLINE std::int64_t advance(std::int64_t left) {
    for (std::int64_t lines = each_; lines > 0 && rows_ > 0;) {
      const char* const row = row_;
      std::int64_t offset = offset_;
      for (const std::int64_t end = row_bytes_; lines > 0 && offset < end; --lines, offset += 64)
        fetch<Cache::second>(row + offset);
      offset_ = offset;
      if (offset < row_bytes_) break;
      offset_ = 0;
      row_ += step_;
      --rows_;
    }
    return rows_ > 0 ? std::min(left, terms) : left;
  }

 private:
  static constexpr std::int64_t terms = 32;

  const char* row_;
  std::int64_t offset_ = 0;
  std::int64_t row_bytes_;
  std::int64_t step_;
  std::int64_t rows_;
  std::int64_t each_;
};

/// Which factors have been copied into the order in which tiles read them. Then `b.column_stride`
/// is the height of b's panels.
enum class Packed : std::uint8_t { none, b, both };

/// Some rows of a product, in strips of equal height.
template <class T>
struct Strips {
  const Product<T>& p;  // the whole, of which these rows begin at `a` and `c`
  Packed packed;
  Lookahead* lookahead;  // may be null
  const T* a;
  T* c;
  std::int64_t count = 0;
  std::int64_t a_step = 0;  // from strip to strip
};

/// Covers each strip with `tiles` tiles of sums that stay in registers. `c` lies by rows.
template <int Rows, int Vectors, class T>
HWY_NOINLINE void multiply_tiles(const Strips<T>& strips, const T* first_b, std::int64_t tiles,
                                 T* c, std::int64_t c_row_stride, bool adds) {
  const Full<T> d;
  constexpr std::int64_t width = Vectors * vector_size<T>;
  constexpr std::int64_t line = 64 / sizeof(T);
  const Product<T>& p = strips.p;
  const std::int64_t a_row_stride = p.a.row_stride;
  const T* first_a = strips.a;
  // The processor does not fetch b far enough ahead by itself. The next lines lie further down, or
  // with few terms, in the next tiles.
  const std::int64_t ahead =
      p.a.columns <= 16 ? 2 * width : std::max<std::int64_t>(16 * p.b.row_stride, 4096 / sizeof(T));
  for (std::int64_t left = strips.count; left > 0; --left) {
    for (std::int64_t j = 0; j < tiles * width; j += width) {
      hn::Vec<Full<T>> sums[Rows * Vectors];
      unrolled<Rows * Vectors>([&](int n) HWY_ATTR { sums[n] = hn::Zero(d); });
      const T* a = first_a;
      const T* b = first_b + j * p.b.column_stride;
      for (std::int64_t terms = p.a.columns; terms > 0;) {
        std::int64_t run = terms;
        if (strips.lookahead != nullptr) run = strips.lookahead->advance(terms);
        terms -= run;
        do {
          unrolled<Rows * Vectors>([&](int n) HWY_ATTR {
            sums[n] = hn::MulAdd(hn::Set(d, a[n / Vectors * a_row_stride]),
                                 hn::LoadU(d, b + n % Vectors * vector_size<T>), sums[n]);
          });
          // One row has no loads to spare.
          unrolled<(Rows > 1 ? divide_up(width, line) : 0)>(
              [&](int n) { fetch(b + ahead + n * line); });
          conceal(a += p.a.column_stride);
          conceal(b += p.b.row_stride);
        } while (--run > 0);
      }

      put_tile<Rows, Vectors>(sums, c + j, c_row_stride, adds);
    }
    first_a += strips.a_step;
    c += Rows * c_row_stride;
  }
}

/// The same for tiles of one vector and an a that lies by rows. Six sums would wait for each other,
/// so these take two strips at once.
template <class T>
HWY_NOINLINE void multiply_tall_tiles(const Strips<T>& strips, const T* first_b, std::int64_t tiles,
                                      T* c, std::int64_t c_row_stride, bool adds) {
  const Full<T> d;
  constexpr int height = 2 * tile_rows;
  const Product<T>& p = strips.p;
  for (std::int64_t i = 0; i < strips.count * tile_rows; i += height) {
    const T* rows[height];
    unrolled<height>([&](int n) { rows[n] = strips.a + (i + n) * p.a.row_stride; });
    for (std::int64_t j = 0; j < tiles * vector_size<T>; j += vector_size<T>) {
      hn::Vec<Full<T>> sums[height];
      unrolled<height>([&](int n) HWY_ATTR { sums[n] = hn::Zero(d); });
      const T* b = first_b + j * p.b.column_stride;
      std::int64_t k = 0;
      for (const std::int64_t fours = p.a.columns / 4 * 4; k < fours;) {
        std::int64_t end = fours;
        // The lookahead expects a call from each strip.
        for (int n = 0; n < 2 && strips.lookahead != nullptr; ++n)
          end = k + strips.lookahead->advance(fours - k);
        for (; k < end; k += 4, b += 4 * p.b.row_stride)
          add_to_narrow_tile<height, 4>(sums, rows, k, b, p.b.row_stride);
      }
      for (; k < p.a.columns; ++k, b += p.b.row_stride)
        add_to_narrow_tile<height, 1>(sums, rows, k, b, 0);
      put_tile<height, 1>(sums, c + i * c_row_stride + j, c_row_stride, adds);
    }
  }
}

/// Covers `columns` with tiles of one width. The last reaches into the zeros of a packed b, and
/// otherwise moves back over columns that are done.
template <class T>
HWY_NOINLINE void cover(const Strips<T>& strips, Range columns, std::int64_t rows,
                        std::int64_t width, decltype(&multiply_tiles<1, 1, T>) kernel) {
  const Product<T>& p = strips.p;
  std::int64_t j = columns.begin;
  if (const std::int64_t whole = std::uint32_t(columns.size()) / std::uint32_t(width);
      whole > 0 && p.c.column_stride == 1) {
    kernel(strips, p.b.at(0, j), whole, strips.c + j, p.c.row_stride, p.adds);
    j += whole * width;
  }
  for (; j < columns.end; j += width) {
    const std::int64_t count = std::min(width, columns.end - j);
    const std::int64_t back = strips.packed != Packed::none ? 0 : width - count;
    if (back > 0 && !p.adds && p.c.column_stride == 1)
      return kernel(strips, p.b.at(0, j - back), 1, strips.c + j - back, p.c.row_stride, false);
    alignas(64) std::array<T, packed_rows * tile_columns<T>> sums;
    kernel(strips, p.b.at(0, j - back), 1, sums.data(), width, false);
    put_matrix<T>(
        {&sums[back], rows, count, width, 1},
        {strips.c + j * p.c.column_stride, rows, count, p.c.row_stride, p.c.column_stride}, p.adds);
  }
}

template <int Rows, class T>
void multiply_strips_of(const Strips<T>& strips, Range columns) {
  const bool is_packed = strips.packed != Packed::none;
  const auto take = [&]<int Vectors>(std::integral_constant<int, Vectors>, int next_vectors) {
    constexpr std::int64_t width = Vectors * vector_size<T>;
    const std::int64_t rest = columns.size() % width;
    const bool takes_rest =
        rest > next_vectors * vector_size<T> && (is_packed || columns.end >= width);
    const std::int64_t end = takes_rest ? columns.end : columns.end - rest;
    auto kernel = multiply_tiles<Rows, Vectors, T>;
    if constexpr (Rows == tile_rows && Vectors == 1 && tile_vectors == 4) {
      if (strips.count % 2 == 0 && strips.p.a.column_stride == 1) kernel = multiply_tall_tiles<T>;
    }
    if (end > columns.begin)
      cover(strips, {columns.begin, end}, Rows * strips.count, width, kernel);
    columns.begin = end;
  };
  // Fewer than eight sums wait for each other's results.
  if constexpr (Rows == 1 || (Rows <= 3 && tile_vectors == 2)) {
    if (!is_packed) take(std::integral_constant<int, Rows == 1 ? 8 : 4>(), 8);
  }
  if constexpr (tile_vectors == 4) {
    take(std::integral_constant<int, 4>(), 3);
    take(std::integral_constant<int, 3>(), 2);
  }
  take(std::integral_constant<int, 2>(), 1);
  take(std::integral_constant<int, 1>(), 0);
}

/// Covers all rows with strips, a few at a time. Unless a is packed, the last two share their rows
/// evenly, since thin ones are slow.
template <class T>
HWY_NOINLINE void multiply_strips(const Product<T>& p, Range columns, Packed packed = Packed::none,
                                  Lookahead* lookahead = nullptr) {
  static constexpr std::array by_height = {multiply_strips_of<1, T>, multiply_strips_of<2, T>,
                                           multiply_strips_of<3, T>, multiply_strips_of<4, T>,
                                           multiply_strips_of<5, T>, multiply_strips_of<6, T>};
  Strips<T> strips{p, packed, lookahead, p.a.data, p.c.data};
  for (std::int64_t left = p.c.rows; left > 0;) {
    const std::int64_t shared = packed != Packed::both && left % tile_rows != 0 ? tile_rows : 0;
    const std::int64_t whole = std::min(left - shared, packed_rows) / tile_rows;
    const std::int64_t height = whole > 0 ? tile_rows : left > tile_rows ? left / 2 : left;
    strips.count = std::max<std::int64_t>(whole, 1);
    strips.a_step = packed == Packed::both ? tile_rows * p.a.columns : height * p.a.row_stride;
    by_height[height - 1](strips, columns);
    strips.a += strips.count * strips.a_step;
    strips.c += strips.count * height * p.c.row_stride;
    left -= strips.count * height;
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

/// For the terms of one chain. `later` is the factor that is read first after that.
template <class T>
void multiply_packed(const Product<T>& p, const Matrix<const T>& later) {
  constexpr std::int64_t unit = tile_columns<T>;
  const std::int64_t terms = p.a.columns;
  // Short lines of a transposed a lie well enough for a few tiles, unless they compete for L1.
  const bool lies_well = p.a.column_stride <= 256 && p.a.column_stride * sizeof(T) % 512 != 0;
  const bool packs_a = p.a.row_stride == 1 && p.a.column_stride > 16 && terms > 64 &&
                       p.c.columns > (lies_well ? 128 : unit);
  const bool keeps_a = packs_a && terms * p.c.columns * std::int64_t{sizeof(T)} > block_bytes;
  if (keeps_a && p.c.rows > kept_rows) {
    const std::int64_t half = round_up(p.c.rows / 2, packed_rows);
    for (const Range rows : {Range{0, half}, Range{half, p.c.rows}})
      multiply_packed(p.part(rows, {0, p.c.columns}, {0, terms}), later);
    return;
  }
  thread_local KernelMemory a_memory;
  thread_local KernelMemory b_memory;
  const std::int64_t held_rows = keeps_a ? round_up(p.c.rows, packed_rows) : packed_rows;
  T* const a_panels = packs_a ? a_memory.hold<T>(held_rows * terms) : nullptr;
  for_each_block(p, block_bytes, [&](Range columns) HWY_ATTR {
    Product<T> block = p.columns_of(columns);
    const Range next = {columns.end, std::min(columns.end + columns.size(), p.c.columns)};
    Lookahead lookahead(next.size() > 0 ? p.b.columns_of(next) : later, block);
    T* const panels = b_memory.hold<T>(terms * round_up(block.b.columns, unit));
    pack_panels<unit>(block.b, panels);
    block.b = {panels, terms, block.b.columns, unit, terms};
    if (!packs_a) return multiply_strips(block, {0, columns.size()}, Packed::b, &lookahead);
    for (std::int64_t i = 0; i < p.c.rows; i += packed_rows) {
      const Range rows = {i, std::min(i + packed_rows, p.c.rows)};
      T* const a = a_panels + i % held_rows * terms;
      if (!keeps_a || columns.begin == 0) pack_panels<tile_rows>(p.a.rows_of(rows).transposed(), a);
      multiply_strips<T>(
          {{a, rows.size(), terms, 1, tile_rows}, block.b, block.c.rows_of(rows), p.adds},
          {0, columns.size()}, Packed::both, &lookahead);
    }
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
