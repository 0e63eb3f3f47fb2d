// Matrix products on one thread: which kernel takes each. No choice here changes a bit, but for
// that of the `Chain`.

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/amx-inl.h"
#include "spool/backends/cpu/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// One term, for which a tile would take longer to set up than to compute.
template <bool Adds, class T>
HWY_NOINLINE void multiply_outer(const Product<T> p) {
  for (std::int64_t i = 0; i < p.c.rows; ++i) {
    for_lanes<T>(p.c.columns, [factor = *p.a.at(i, 0), b = p.b.data, c = p.c.at(i, 0)](
                                  auto d, std::int64_t j) HWY_ATTR {
      const auto term = hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, b + j), hn::Zero(d));
      hn::StoreU(Adds ? hn::Add(hn::LoadU(d, c + j), term) : term, d, c + j);
    });
  }
}

/// Whether the sums are collected in the thread's own memory, by rows. Otherwise each chain would
/// transpose its own, or would fight for the cache lines next to another thread's columns.
template <class T>
bool collects_sums(const Product<T>& p) {
  const std::int64_t chains = divide_up(p.a.columns, static_cast<std::int64_t>(p.chain));
  return (p.c.is_by_rows() ? chains >= 12 && p.c.row_stride > p.c.columns : chains > 2) &&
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
  // One tile that reaches past the last column is faster than two that overlap.
  if (p.c.rows > 48 && p.c.columns < tile_columns<T> && p.c.columns % vector_size<T> != 0)
    return false;
  const std::int64_t terms = std::min(p.a.columns, static_cast<std::int64_t>(p.chain));
  const std::int64_t row_bytes = std::max(std::abs(p.b.row_stride), p.c.columns) * sizeof(T);
  const std::int64_t b_bytes = terms * row_bytes;
  const bool is_panel = row_bytes <= 256 && row_bytes % 64 == 0;
  // Rows a multiple of 1 KB apart compete for a few sets of L1.
  const bool collides = row_bytes % 1024 == 0 && terms > 8;
  return is_panel || (b_bytes <= (24 << 10) && terms <= 64) || p.c.rows <= tile_rows ||
         (terms <= 16 && p.c.rows <= few_rows) ||
         (b_bytes <= (512 << 10) && !collides && p.c.rows <= 48);
}

/// Whether a is too large for L2, and used so little that waiting for it would show.
template <class T>
bool waits_for_a(const Product<T>& p) {
  return p.c.columns <= 128 && p.c.rows > p.c.columns &&
         p.a.rows * p.a.columns * std::int64_t{sizeof(T)} > (1 << 20);
}

template <class T>
HWY_NOINLINE void multiply_chains(const Product<T>& p) {
  const bool packs = !is_good_unpacked(p);
  const bool fetches_a = waits_for_a(p);
  for_each_chain(p, [&](const Product<T>& part, Range later_terms) HWY_ATTR {
    if (!packs && !fetches_a) {
      if (p.c.rows <= tile_rows || p.c.columns <= 256)
        return multiply_strips(part, {0, p.c.columns});
      return for_each_block(part, 16 << 10, [&](Range columns) { multiply_strips(part, columns); });
    }
    const std::int64_t block = block_bytes / std::int64_t{sizeof(T)} / part.a.columns;
    const std::int64_t rows_ahead = std::min(packed_rows / 2, p.c.rows);
    const Matrix<const T> later = !fetches_a
                                      ? p.b.part(later_terms, {0, std::min(p.c.columns, block)})
                                  : p.a.is_by_rows() ? part.a.rows_of({rows_ahead, p.c.rows})
                                                     : p.a.columns_of(later_terms);
    if (packs) return multiply_packed(part, later);
    Lookahead lookahead(later, part);
    multiply_strips(part, {0, p.c.columns}, Packed::none, &lookahead);
  });
}

template <class T>
HWY_NOINLINE void multiply_by_tiles(Product<T> p, Chain chain) {
  p.chain = chain;
  if (prefers_transposed(p)) p = p.transposed();
  if (p.a.columns == 1 && p.b.is_by_rows() && p.c.is_by_rows())
    return p.adds ? multiply_outer<true>(p) : multiply_outer<false>(p);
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
HWY_NOINLINE void multiply_copy_by_dots(Product<T> p) {
  p.a = copy_by_rows(p.a);
  multiply_by_dots(p);
}

/// Returns whether AMX has done the product. A target without its kernel gets `chain` changed into
/// one of the same length for vectors.
template <class Stored>
HWY_INLINE bool try_amx([[maybe_unused]] const Product<float, Stored>& p, Chain& chain) {
  const std::int64_t length = length_on_amx(chain);
  if (length == 0) return false;
  chain = Chain(length);
#if HWY_TARGET == HWY_AVX3
  multiply_by_amx(p, length);
#endif
  return HWY_TARGET == HWY_AVX3;
}

template <class T>
HWY_INLINE void multiply(const Product<T>& p) {
  Chain chain = p.chosen_chain();
  if constexpr (std::is_same_v<T, float>) {
    if (try_amx(p, chain)) return;
  }
  if (chain != Chain::by_lanes) return multiply_by_tiles(p, chain);
  if (p.a.column_stride != 1) return multiply_copy_by_dots(p);
  if (p.b.row_stride != 1) return multiply_copy_by_dots(p.transposed());
  if (p.c.rows <= p.c.columns) return multiply_by_dots(p);
  multiply_by_dots(p.transposed());
}

/// Reads b as it lies. Unless that is by dot products, it is widened block by block, in the cache.
template <class Stored>
void multiply_half(Product<float, Stored> p) {
  p.chain = p.chosen_chain();
  if (try_amx(p, p.chain)) return;
  if (p.chain == Chain::by_lanes) {
    for (std::int64_t i = 0; i < p.c.rows; i += few_rows) {
      auto part = p.part({i, std::min(i + few_rows, p.c.rows)}, {0, p.c.columns}, {0, p.a.columns});
      if (std::is_same_v<Stored, Bf16Bits>) part.a = in_paired_order(part.a);
      multiply_by_dots(part);
    }
    return;
  }
  const auto multiply_block = [](const Product<float, Stored>& block) HWY_ATTR {
    const bool is_by_rows = block.b.is_by_rows();
    const Matrix<const Stored> lines = is_by_rows ? block.b : block.b.transposed();
    const std::int64_t pitch = odd_lines(lines.columns);
    thread_local KernelMemory memory;
    const Matrix<float> wide = {memory.hold<float>(lines.rows * pitch), lines.rows, lines.columns,
                                pitch, 1};
    widen_rows(lines, wide);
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
void multiply_alone(const Product<float, Bf16Bits>& product) {
  HWY_DYNAMIC_DISPATCH(multiply_bf16)(product);
}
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
