// Copies of rows and of small matrices, as kernels make them on the way to a product.

#if defined(SPOOL_CPU_COPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_COPY_INL_H
#undef SPOOL_CPU_COPY_INL_H
#else
#define SPOOL_CPU_COPY_INL_H
#endif

#include "spool/backends/cpu/lanes-inl.h"
#include "spool/backends/cpu/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The last vector overlaps the one before, which is faster for short rows than memcpy.
template <class T>
HWY_INLINE void copy_row(const T* source, std::int64_t count, T* target) {
  if (count <= 0) return;
  with_widest<T>(count, [&](auto d) HWY_ATTR {
    const std::int64_t last = count - lanes_of(d);
    for (std::int64_t j = 0; j < last; j += lanes_of(d))
      hn::StoreU(hn::LoadU(d, source + j), d, target + j);
    hn::StoreU(hn::LoadU(d, source + last), d, target + last);
  });
}

template <class T>
HWY_INLINE void add_row(const T* source, std::int64_t count, T* target) {
  for_lanes<T>(count, [&](auto d, std::int64_t j) HWY_ATTR {
    hn::StoreU(hn::Add(hn::LoadU(d, target + j), hn::LoadU(d, source + j)), d, target + j);
  });
}

/// Copies as many whole blocks of 4 by 4 as there are, from a matrix by columns to one by rows.
/// Returns whether this target has such a loop.
template <class T>
HWY_INLINE bool transpose_blocks([[maybe_unused]] const Matrix<const T> source,
                                 [[maybe_unused]] const Matrix<T> target) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    const hn::FixedTag<T, 4> d;
    for (std::int64_t j = 0; j + 4 <= target.columns; j += 4) {
      const T* from = source.at(0, j);
      T* to = target.at(0, j);
      for (std::int64_t i = 0; i + 4 <= target.rows;
           i += 4, from += 4, to += 4 * target.row_stride) {
        const auto column = [&](int n)
                                HWY_ATTR { return hn::LoadU(d, from + n * source.column_stride); };
        const auto even_low = hn::InterleaveLower(d, column(0), column(2));
        const auto odd_low = hn::InterleaveLower(d, column(1), column(3));
        const auto even_high = hn::InterleaveUpper(d, column(0), column(2));
        const auto odd_high = hn::InterleaveUpper(d, column(1), column(3));
        hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
        hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + target.row_stride);
        hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * target.row_stride);
        hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * target.row_stride);
      }
    }
    return true;
  }
#endif
  return false;
}

/// target = source, or target += source, with any strides.
template <class T>
HWY_NOINLINE void put_matrix(const Matrix<const T> source, const Matrix<T> target, bool adds) {
  if (source.column_stride == 1 && target.column_stride == 1) {
    for (std::int64_t i = 0; i < target.rows; ++i) {
      adds ? add_row(source.at(i, 0), target.columns, target.at(i, 0))
           : copy_row(source.at(i, 0), target.columns, target.at(i, 0));
    }
    return;
  }
  const bool has_blocks = !adds && source.row_stride == 1 && target.column_stride == 1 &&
                          transpose_blocks(source, target);
  const std::int64_t done_rows = has_blocks ? target.rows / 4 * 4 : 0;
  const std::int64_t done_columns = target.columns / 4 * 4;
  for (std::int64_t j = done_rows == target.rows ? done_columns : 0; j < target.columns; ++j) {
    for (std::int64_t i = j < done_columns ? done_rows : 0; i < target.rows; ++i)
      *target.at(i, j) = adds ? *target.at(i, j) + *source.at(i, j) : *source.at(i, j);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
