// A number in f32 has 24 bits, and so is exactly the sum of three in bf16, which has 8. Those are
// its limbs. This file splits a factor into limbs, and lays them out for AMX.

#if defined(SPOOL_CPU_LIMBS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_LIMBS_INL_H
#undef SPOOL_CPU_LIMBS_INL_H
#else
#define SPOOL_CPU_LIMBS_INL_H
#endif

#include "spool/backends/cpu/copy-inl.h"

#if HWY_TARGET == HWY_AVX3
#include "spool/backends/cpu/amx_registers.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// Numbers are split after they are scaled by this, since AMX takes a limb under 2^-126 for 0.
constexpr float limb_scale = 0x1p24F;

/// Those of one step of one factor, from the largest to the least.
using Limbs = std::array<amx::Halves, 3>;

/// A matrix in f32 or in a half type, so that one kernel serves them all. A half type lies by rows.
struct Factor {
  template <class T>
  static Factor of(const Matrix<const T>& x) {
    constexpr std::int64_t size = sizeof(T);
    return {{reinterpret_cast<const std::byte*>(x.data), x.rows, x.columns, x.row_stride * size,
             x.column_stride * size},
            std::is_same_v<T, float>     ? DType::f32
            : std::is_same_v<T, F16Bits> ? DType::f16
                                         : DType::bf16};
  }
  Factor part(Range rows, Range columns) const { return {bytes.part(rows, columns), dtype}; }

  template <class T>
  Matrix<const T> as() const {
    constexpr std::int64_t size = sizeof(T);
    return {reinterpret_cast<const T*>(bytes.data), bytes.rows, bytes.columns,
            bytes.row_stride / size, bytes.column_stride / size};
  }
  /// Returns `body(matrix)`, for the matrix in its own type.
  template <class Body>
  HWY_INLINE auto visit(const Body& body) const {
    if (dtype == DType::f32) return body(as<float>());
    return dtype == DType::f16 ? body(as<F16Bits>()) : body(as<Bf16Bits>());
  }

  Matrix<const std::byte> bytes;  // whose strides count bytes
  DType dtype;
};

/// Which factor of a product.
enum class Role : std::uint8_t { a, b };

/// A factor as strips of rows of a, or of columns of b. Each has all its steps side by side.
struct SplitFactor {
  const Limbs* limbs;
  int count;  // the limbs after so many are all 0, or were not written
};

/// Each limb is in the upper half of its word. Rounding, and not cutting, keeps the lower ones
/// small.
template <int Count>
HWY_INLINE void split_vector(hn::Vec<Full<float>> x, hn::Vec<Full<std::uint32_t>>* limbs) {
  const Full<float> d;
  const Full<std::uint32_t> words;
  x = hn::Mul(x, hn::Set(d, limb_scale));
  unrolled<Count - 1>([&](int n) HWY_ATTR {
    limbs[n] =
        hn::And(hn::Add(hn::BitCast(words, x), hn::Set(words, 0x8000)), hn::Set(words, 0xFFFF0000));
    x = hn::Sub(x, hn::BitCast(d, limbs[n]));
  });
  limbs[Count - 1] = hn::BitCast(words, x);
}

/// Copies a whole block that lies by columns, `stride` apart, into one that lies by rows.
HWY_NOINLINE void turn_block(const float* source, std::int64_t stride, amx::Block& target) {
  const Full<float> d;
  for (std::int64_t j = 0; j < amx::side; j += lanes_of(d)) {
    for (std::int64_t i = 0; i < amx::side; i += 4) {
      const float* const from = source + i + j * stride;
      transpose_quads([&](int n) HWY_ATTR { return load_quads(d, from + n * stride, 4 * stride); },
                      [&](int n, hn::Vec<Full<float>> row)
                          HWY_ATTR { hn::Store(row, d, &target.rows[i + n][j]); });
    }
  }
}

/// For a whole block that lies by rows, `stride` apart. Returns how many limbs it needs.
template <class Stored>
HWY_NOINLINE int split_whole(const Stored* numbers, std::int64_t stride, Role role, Limbs& limbs) {
  const Full<float> d;
  const Full<std::uint32_t> words;
  constexpr int most = std::is_same_v<Stored, float> ? 3 : std::is_same_v<Stored, F16Bits> ? 2 : 1;
  // Any two terms may share a word, if both factors agree. Those 16 apart need no shuffle.
  const std::int64_t to_partner = role == Role::a ? 16 : 16 * stride;
  const std::int64_t to_half = role == Role::a ? 16 * stride : 16;
  hn::Vec<Full<std::uint32_t>> bits[3] = {hn::Zero(words), hn::Zero(words), hn::Zero(words)};
  for (int half = 0; half < 2; ++half) {
    const Stored* from = numbers + half * to_half;
    for (int row = 0; row < 16; ++row, from += stride) {
      hn::Vec<Full<std::uint32_t>> own[most];
      hn::Vec<Full<std::uint32_t>> partners[most];
      split_vector<most>(load_widened(d, from), own);
      split_vector<most>(load_widened(d, from + to_partner), partners);
      unrolled<most>([&](int n) HWY_ATTR {
        const auto pairs = hn::Or(partners[n], hn::ShiftRight<16>(own[n]));
        hn::Store(pairs, words, limbs[n][half].words[row]);
        bits[n] = hn::Or(bits[n], pairs);
      });
    }
  }
  const auto is_zero = [&](int n) HWY_ATTR {
    return hn::AllTrue(words, hn::Eq(bits[n], hn::Zero(words)));
  };
  return !is_zero(2) ? 3 : !is_zero(1) ? 2 : 1;
}

/// For one step of one strip, which is filled up with zeros.
template <class Stored>
HWY_INLINE int split_block(const Matrix<const Stored>& x, Role role, Limbs& limbs) {
  const bool is_whole = x.rows == amx::side && x.columns == amx::side;
  if (is_whole && x.column_stride == 1) return split_whole(x.data, x.row_stride, role, limbs);
  if constexpr (std::is_same_v<Stored, float>) {
    amx::Block room;
    if (is_whole && x.row_stride == 1) {
      turn_block(x.data, x.column_stride, room);
    } else {
      room = {};
      put_matrix(x, {room.rows[0], x.rows, x.columns, amx::side, 1}, false);
    }
    return split_whole(room.rows[0], amx::side, role, limbs);
  } else {
    Stored room[amx::side][amx::side] = {};
    for (std::int64_t i = 0; i < x.rows; ++i) std::copy_n(x.at(i, 0), x.columns, room[i]);
    return split_whole(room[0], amx::side, role, limbs);
  }
}

HWY_NOINLINE SplitFactor split(const Factor& factor, Role role, Limbs* limbs) {
  const std::int64_t down = divide_up(factor.bytes.rows, amx::side);
  const std::int64_t across = divide_up(factor.bytes.columns, amx::side);
  // It reads the factor in the order in which that lies.
  const bool by_rows = factor.bytes.column_stride <= factor.bytes.row_stride;
  int count = 1;
  for (std::int64_t outer = 0; outer < (by_rows ? down : across); ++outer) {
    for (std::int64_t inner = 0; inner < (by_rows ? across : down); ++inner) {
      const std::int64_t i = by_rows ? outer : inner;
      const std::int64_t j = by_rows ? inner : outer;
      Limbs& own = limbs[role == Role::a ? i * across + j : j * down + i];
      const Factor block = factor.part(run_of(factor.bytes.rows, i, amx::side),
                                       run_of(factor.bytes.columns, j, amx::side));
      count = std::max(
          count, block.visit([&](const auto& x) HWY_ATTR { return split_block(x, role, own); }));
    }
  }
  return {limbs, count};
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
