#include "spool/backends/cpu/indexed_rows.h"

#include <atomic>

#include "spool/backends/cpu/kernel_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/indexed_rows.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The sign bit is set for a position out of range. Without a branch, the loop is vectorized.
bool has_stray(std::span<const std::int64_t> index, std::int64_t positions) {
  std::uint64_t any = 0;
  for (const std::uint64_t position : index) any |= position | (positions - 1 - position);
  return any >> 63 != 0;
}

/// Calls `move(i)` for each index, and meanwhile fetches the next row of the array that the indices
/// point into: the processor cannot foresee accesses in that order.
template <class T, class Move>
HWY_INLINE void for_each_index(const IndexedRows<T>& p, const T* next_row, const Move& move) {
  constexpr std::int64_t line = 64 / sizeof(T);
  std::int64_t start = 0;
  for (; start + line <= p.indices; start += line) {
    if (next_row != nullptr && start < p.positions) fetch(next_row + start);
    for (std::int64_t i = start; i < start + line; ++i) move(i);
  }
  for (; start < p.indices; ++start) move(start);
}

/// One outer row of single elements. Vector gathers were no faster than this.
template <class T>
void move_elements(const IndexedRows<T> p, std::int64_t row, bool is_last) {
  const std::int64_t* HWY_RESTRICT index = p.index;
  const T* HWY_RESTRICT scale = p.scale;
  if (p.direction == Direction::scatter) {
    const T* HWY_RESTRICT source = p.source + row * p.indices;
    T* HWY_RESTRICT target = p.target + row * p.positions;
    if (!p.adds) std::fill_n(target, p.positions, T{0});
    return for_each_index(p, is_last ? nullptr : target + p.positions,
                          [&](std::int64_t i)
                              HWY_ATTR { target[index[i]] += scale[i] * source[i]; });
  }
  const T* HWY_RESTRICT source = p.source + row * p.positions;
  T* HWY_RESTRICT target = p.target + row * p.indices;
  const T* next_row = is_last ? nullptr : source + p.positions;
  if (p.adds)
    return for_each_index(
        p, next_row, [&](std::int64_t i) HWY_ATTR { target[i] += scale[i] * source[index[i]]; });
  for_each_index(p, next_row,
                 [&](std::int64_t i) HWY_ATTR { target[i] = scale[i] * source[index[i]]; });
}

#if HWY_TARGET != HWY_SCALAR
/// Four outer rows of single elements, for indices that visit most positions. The rows that they
/// point into are interleaved, so that one access serves all four. It rounds as `move_elements`
/// does, so that the bits do not depend on which rows a thread gets.
void move_quads(const IndexedRows<float> p, std::int64_t row, bool is_last) {
  const Quad d;
  thread_local KernelMemory memory;
  float* const quads = memory.hold<float>(4 * p.positions);
  const Matrix<float> interleaved = {quads, 4, p.positions, 1, 4};
  const auto at = [&](std::int64_t i) { return quads + 4 * p.index[i]; };
  const std::int64_t whole = p.indices / 4 * 4;
  // Each four indices take a cache line's worth of each array, so they fetch one of the next rows'.
  const auto fetch_ahead = [&](const float* by_index, const float* by_position, std::int64_t i) {
    if (is_last) return;
    fetch(by_index + (row + 4) * p.indices + 4 * i);
    if (i < p.positions) fetch(by_position + (row + 4) * p.positions + 4 * i);
  };
  if (p.direction == Direction::scatter) {
    const float* source = p.source + row * p.indices;
    const Matrix<float> target = {p.target + row * p.positions, 4, p.positions, p.positions, 1};
    if (p.adds) {
      put_matrix<float>(target, interleaved, false);
    } else {
      std::fill_n(quads, 4 * p.positions, 0.0F);
    }
    for (std::int64_t i = 0; i < whole; i += 4) {
      fetch_ahead(p.source, p.target, i);
      const auto scale = hn::LoadU(d, p.scale + i);
      transpose_quads(
          [&](int n) HWY_ATTR { return hn::Mul(scale, hn::LoadU(d, source + n * p.indices + i)); },
          [&](int n, hn::Vec<Quad> terms) HWY_ATTR {
            float* sums = at(i + n);
            hn::Store(hn::Add(hn::Load(d, sums), terms), d, sums);
          });
    }
    for (std::int64_t i = whole; i < p.indices; ++i)
      unrolled<4>([&](int n) { at(i)[n] += p.scale[i] * source[n * p.indices + i]; });
    return put_matrix<float>(interleaved, target, false);
  }
  put_matrix<float>({p.source + row * p.positions, 4, p.positions, p.positions, 1}, interleaved,
                    false);
  float* target = p.target + row * p.indices;
  for (std::int64_t i = 0; i < whole; i += 4) {
    fetch_ahead(p.target, p.source, i);
    const auto scale = hn::LoadU(d, p.scale + i);
    transpose_quads([&](int n) HWY_ATTR { return hn::Load(d, at(i + n)); },
                    [&](int n, hn::Vec<Quad> values) HWY_ATTR {
                      float* place = target + n * p.indices + i;
                      const auto scaled = hn::Mul(scale, values);
                      hn::StoreU(p.adds ? hn::Add(hn::LoadU(d, place), scaled) : scaled, d, place);
                    });
  }
  for (std::int64_t i = whole; i < p.indices; ++i) {
    unrolled<4>([&](int n) {
      float& place = target[n * p.indices + i];
      const float scaled = p.scale[i] * at(i)[n];
      place = p.adds ? place + scaled : scaled;
    });
  }
}
#endif

/// The given columns of the inner axis, for one outer row.
template <class T>
void move_vectors(const IndexedRows<T> p, std::int64_t row, Range columns) {
  const bool gathers = p.direction == Direction::gather;
  const std::int64_t width = columns.end - columns.begin;
  const std::int64_t targets = gathers ? p.indices : p.positions;
  const T* source = p.source + row * (gathers ? p.positions : p.indices) * p.inner + columns.begin;
  T* target = p.target + row * targets * p.inner + columns.begin;
  for (std::int64_t n = 0; n < targets && !p.adds; ++n)
    std::fill_n(target + n * p.inner, width, T{0});
  if (p.inner == 1 && !gathers && p.scale == nullptr) {
    for (std::int64_t i = 0; i < p.indices; ++i) target[p.index[i]] += source[i];
    return;
  }
  for (std::int64_t i = 0; i < p.indices; ++i) {
    const T scale = p.scale != nullptr ? p.scale[i] : 1;
    const T* from = source + (gathers ? p.index[i] : i) * p.inner;
    T* to = target + (gathers ? i : p.index[i]) * p.inner;
    for_lanes<T>(width, [&](auto d, std::int64_t j) HWY_ATTR {
      hn::StoreU(hn::MulAdd(hn::Set(d, scale), hn::LoadU(d, from + j), hn::LoadU(d, to + j)), d,
                 to + j);
    });
  }
}

template <class T>
void move_share(const IndexedRows<T>& p, Range rows, Range columns) {
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    p.inner == 1 && p.scale != nullptr ? move_elements(p, row, row + 1 == rows.end)
                                       : move_vectors(p, row, columns);
  }
}

void move_singles(const IndexedRows<float>& p, Range rows, Range columns) {
#if HWY_TARGET != HWY_SCALAR
  if (p.goes_by_fours()) {
    for (; rows.size() >= 4; rows.begin += 4) move_quads(p, rows.begin, rows.size() < 8);
  }
#endif
  move_share(p, rows, columns);
}
void move_doubles(const IndexedRows<double>& p, Range rows, Range columns) {
  move_share(p, rows, columns);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(has_stray);
HWY_EXPORT(move_singles);
HWY_EXPORT(move_doubles);

template <class T, class Move>
void share_out(const IndexedRows<T>& p, int threads, Move move) {
  const std::int64_t work = p.indices * (p.inner == 1 ? 8 : 2) + p.positions;
  if (p.goes_by_fours() && p.outer >= 4 * std::int64_t{threads}) {
    return for_each_range(threads, divide_up(p.outer, 4), 4 * work, [&](Range fours) {
      move(p, Range{4 * fours.begin, std::min(4 * fours.end, p.outer)}, Range{0, 1});
    });
  }
  if (p.outer >= threads || p.inner == 1) {
    return for_each_range(threads, p.outer, work * p.inner,
                          [&](Range rows) { move(p, rows, Range{0, p.inner}); });
  }
  constexpr std::int64_t line = 64 / sizeof(T);
  for_each_range(threads, (p.inner + line - 1) / line, work * p.outer * line, [&](Range lines) {
    move(p, Range{0, p.outer}, Range{lines.begin * line, std::min(lines.end * line, p.inner)});
  });
}

}  // namespace

bool are_in_range(std::span<const std::int64_t> index, std::int64_t positions, int threads) {
  std::atomic<bool> all_are = true;
  for_each_range(threads, std::ssize(index), 2, [&](Range share) {
    if (HWY_DYNAMIC_DISPATCH(has_stray)(index.subspan(share.begin, share.size()), positions))
      all_are = false;
  });
  return all_are;
}

void move_rows(const IndexedRows<float>& rows, int threads) {
  share_out(rows, threads, HWY_DYNAMIC_DISPATCH(move_singles));
}
void move_rows(const IndexedRows<double>& rows, int threads) {
  share_out(rows, threads, HWY_DYNAMIC_DISPATCH(move_doubles));
}

}  // namespace spool::detail::cpu
#endif
