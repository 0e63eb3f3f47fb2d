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

/// Calls `body(n)` for n from 0 to Count - 1, unrolled, so that what n picks stays in registers.
template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 48
  for (int n = 0; n < Count; ++n) body(n);
}

/// The last vector overlaps the one before, which is faster for short rows than memcpy.
template <class D, class T>
HWY_INLINE void copy_row(D d, const T* source, std::int64_t count, T* target) {
  const std::int64_t last = count - lanes_of(d);
  for (std::int64_t j = 0; j < last; j += lanes_of(d))
    hn::StoreU(hn::LoadU(d, source + j), d, target + j);
  hn::StoreU(hn::LoadU(d, source + last), d, target + last);
}

/// A vector of numbers, whatever type they are stored in.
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

/// target = source, for two matrices by rows.
template <class Half>
HWY_NOINLINE void widen_rows(const Matrix<const Half> source, const Matrix<float> target) {
  for (std::int64_t i = 0; i < source.rows; ++i) {
    for_lanes<float>(source.columns, [from = source.at(i, 0), to = target.at(i, 0),
                                      ahead = source.columns](auto d, std::int64_t j) HWY_ATTR {
      fetch(from + ahead + j);
      hn::StoreU(load_widened(d, from + j), d, to + j);
    });
  }
}

/// Hides from the compiler where a pointer leads. It would otherwise work out every address that
/// follows from it before the loops, which takes longer than a tile of few terms.
template <class T>
HWY_INLINE void conceal(T*& pointer) {
  asm("" : "+r"(pointer));
}

/// Adds `Terms` terms to a tile that is one vector wide. Row n has them side by side, from
/// `rows[n][first]` on. Such a tile loads a number for each product, and with AVX-512 Intel's
/// processors take an extra step for each whose address needs two registers. These need one.
template <int Rows, int Terms, class T>
HWY_INLINE void add_to_narrow_tile(hn::Vec<Full<T>>* sums, const T* const* rows, std::int64_t first,
                                   const T* b, std::int64_t b_row_stride) {
  const Full<T> d;
  hn::Vec<Full<T>> factors[Terms];
  unrolled<Terms>([&](int k) HWY_ATTR { factors[k] = hn::LoadU(d, b + k * b_row_stride); });
  const T* a = nullptr;
  unrolled<Rows * Terms>([&](int n) HWY_ATTR {
    if (n % Terms == 0) conceal(a = rows[n / Terms] + first);
    sums[n / Terms] = hn::MulAdd(hn::Set(d, a[n % Terms]), factors[n % Terms], sums[n / Terms]);
  });
}

/// Writes or adds a tile of sums to the rows that begin with `row`.
template <int Rows, int Vectors, class T>
HWY_INLINE void put_tile(const hn::Vec<Full<T>>* sums, T* row, std::int64_t row_stride, bool adds) {
  const Full<T> d;
  const auto put = [&](const auto& value) HWY_ATTR {
    unrolled<Rows * Vectors>([&](int n) HWY_ATTR {
      if (n % Vectors == 0) conceal(row += n > 0 ? row_stride : 0);
      T* const place = row + n % Vectors * lanes_of(d);
      hn::StoreU(value(n, place), d, place);
    });
  };
  adds ? put([&](int n, const T* old) HWY_ATTR { return hn::Add(hn::LoadU(d, old), sums[n]); })
       : put([&](int n, const T* /*old*/) HWY_ATTR { return sums[n]; });
}

/// target = source, or target += source, for two matrices by rows.
template <class T>
HWY_INLINE void put_rows(const Matrix<const T> source, const Matrix<T> target, bool adds) {
  const T* from = source.data;
  T* to = target.data;
  if (adds) {
    for (std::int64_t i = 0; i < target.rows;
         ++i, from += source.row_stride, to += target.row_stride) {
      for_lanes<T>(target.columns, [=](auto d, std::int64_t j) HWY_ATTR {
        hn::StoreU(hn::Add(hn::LoadU(d, to + j), hn::LoadU(d, from + j)), d, to + j);
      });
    }
  } else if (target.columns < std::int64_t{16 / sizeof(T)}) {
    for (std::int64_t j = 0; j < target.columns; ++j) {
      for (std::int64_t i = 0; i < target.rows; ++i)
        to[i * target.row_stride + j] = from[i * source.row_stride + j];
    }
  } else {
    with_widest<T>(target.columns, [=](auto d) HWY_ATTR {
      for (std::int64_t i = 0; i < target.rows; ++i)
        copy_row(d, from + i * source.row_stride, target.columns, to + i * target.row_stride);
    });
  }
}

#if HWY_TARGET != HWY_SCALAR
using Quad = hn::FixedTag<float, 4>;

/// Transposes the 4 x 4 numbers in each 128 bits of four vectors: calls `put(n, column)` for each
/// column of the rows `row(n)`.
template <class Row, class Put>
HWY_INLINE void transpose_quads(const Row& row, const Put& put) {
  using D = hn::DFromV<decltype(row(0))>;
  const D d;
  const hn::Vec<D> rows[] = {row(0), row(1), row(2), row(3)};
  const auto even_low = hn::InterleaveLower(d, rows[0], rows[2]);
  const auto odd_low = hn::InterleaveLower(d, rows[1], rows[3]);
  const auto even_high = hn::InterleaveUpper(d, rows[0], rows[2]);
  const auto odd_high = hn::InterleaveUpper(d, rows[1], rows[3]);
  put(0, hn::InterleaveLower(d, even_low, odd_low));
  put(1, hn::InterleaveUpper(d, even_low, odd_low));
  put(2, hn::InterleaveLower(d, even_high, odd_high));
  put(3, hn::InterleaveUpper(d, even_high, odd_high));
}

/// Four numbers from each of the places that lie `step` apart, as many as fill a vector.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* first, [[maybe_unused]] std::int64_t step) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, first);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, first + lanes_of(half) / 4 * step, step),
                       load_quads(half, first, step));
  }
}
#endif

/// Puts as many whole blocks of 4 x 4 as there are, from a matrix by columns into one by rows.
/// Returns whether this target has such a loop.
template <class T>
HWY_INLINE bool transpose_blocks([[maybe_unused]] const Matrix<const T> source,
                                 [[maybe_unused]] const Matrix<T> target,
                                 [[maybe_unused]] bool adds) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, float>) {
    const auto put_block = [=](auto d, std::int64_t i, std::int64_t j) HWY_ATTR {
      const std::int64_t step = source.column_stride;
      const T* from = source.data + i + j * step;
      T* to = target.data + i * target.row_stride + j;
      transpose_quads([&](int n) HWY_ATTR { return load_quads(d, from + n * step, 4 * step); },
                      [&](int n, hn::Vec<decltype(d)> row) HWY_ATTR {
                        T* place = to + n * target.row_stride;
                        hn::StoreU(adds ? hn::Add(hn::LoadU(d, place), row) : row, d, place);
                      });
    };
    // Lines that lie a multiple of 4 KB apart fall into one set of L1, which holds eight of them.
    // So no more are open at once, on the side whose lines lie further apart.
    const hn::CappedTag<float, 8> wide;
    const std::int64_t whole = target.columns / lanes_of(wide) * lanes_of(wide);
    if (target.row_stride > source.column_stride) {
      for (std::int64_t i = 0; i + 4 <= target.rows; i += 4) {
        for (std::int64_t j = 0; j < whole; j += lanes_of(wide)) put_block(wide, i, j);
      }
    } else {
      for (std::int64_t j = 0; j < whole; j += lanes_of(wide)) {
        for (std::int64_t i = 0; i + 4 <= target.rows; i += 4) put_block(wide, i, j);
      }
    }
    for (std::int64_t i = 0; whole + 4 <= target.columns && i + 4 <= target.rows; i += 4)
      put_block(Quad(), i, whole);
    return true;
  }
#endif
  return false;
}

/// target = source, or target += source, with any strides.
template <class T>
HWY_NOINLINE void put_matrix(const Matrix<const T> source, const Matrix<T> target, bool adds) {
  if (source.column_stride == 1 && target.column_stride == 1) return put_rows(source, target, adds);
  if (source.column_stride == 1 && target.row_stride == 1)
    return put_matrix(source.transposed(), target.transposed(), adds);
  const bool has_blocks =
      source.row_stride == 1 && target.column_stride == 1 && transpose_blocks(source, target, adds);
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
