#include "spool/backends/cpu/indexed_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/indexed_rows.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// Single elements of `Count` outer rows at once, which then share the loads of index and scale.
/// Vector gathers and scatters are no faster than this on the processors that have them.
template <int Count, class T>
void move_elements(const IndexedRows<T> p, std::int64_t first) {
  const bool gathers = p.direction == Direction::gather;
  const T* source = p.source + first * (gathers ? p.positions : p.indices);
  T* target = p.target + first * (gathers ? p.indices : p.positions);
  if (!gathers && !p.adds) std::fill_n(target, Count * p.positions, T{0});
  for (std::int64_t i = 0; i < p.indices; ++i) {
    const T scale = p.scale != nullptr ? p.scale[i] : 1;
    const std::int64_t position = p.index[i];
    for (int row = 0; row < Count; ++row) {
      if (!gathers) {
        target[row * p.positions + position] += scale * source[row * p.indices + i];
      } else if (p.adds) {
        target[row * p.indices + i] += scale * source[row * p.positions + position];
      } else {
        target[row * p.indices + i] = scale * source[row * p.positions + position];
      }
    }
  }
}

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
  constexpr int together = 4;
  std::int64_t row = rows.begin;
  if (p.inner == 1) {
    for (; row + together <= rows.end; row += together) move_elements<together>(p, row);
    for (; row < rows.end; ++row) move_elements<1>(p, row);
  }
  for (; row < rows.end; ++row) move_vectors(p, row, columns);
}

void move_singles(const IndexedRows<float>& p, Range rows, Range columns) {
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

HWY_EXPORT(move_singles);
HWY_EXPORT(move_doubles);

template <class T, class Move>
void share_out(const IndexedRows<T>& p, int threads, Move move) {
  const std::int64_t work = p.indices * (p.inner == 1 ? 8 : 2) + p.positions;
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

void move_rows(const IndexedRows<float>& rows, int threads) {
  share_out(rows, threads, HWY_DYNAMIC_DISPATCH(move_singles));
}
void move_rows(const IndexedRows<double>& rows, int threads) {
  share_out(rows, threads, HWY_DYNAMIC_DISPATCH(move_doubles));
}

}  // namespace spool::detail::cpu
#endif
