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

enum class Factor : std::uint8_t { a, b };

/// A factor as strips of rows of a, or of columns of b. Each has all its steps side by side.
struct SplitFactor {
  const Limbs* limbs;
  bool has_lower_limbs;  // numbers that were bf16 have none, nor have small whole ones
};

/// Each limb is in the upper half of its word. Rounding, and not cutting, keeps the lower ones
/// small.
HWY_INLINE void split_vector(hn::Vec<Full<float>> x, hn::Vec<Full<std::uint32_t>>* limbs) {
  const Full<float> d;
  const Full<std::uint32_t> words;
  x = hn::Mul(x, hn::Set(d, limb_scale));
  unrolled<2>([&](int n) HWY_ATTR {
    limbs[n] =
        hn::And(hn::Add(hn::BitCast(words, x), hn::Set(words, 0x8000)), hn::Set(words, 0xFFFF0000));
    x = hn::Sub(x, hn::BitCast(d, limbs[n]));
  });
  limbs[2] = hn::BitCast(words, x);
}

/// Copies a whole block that lies by columns into one that lies by rows.
HWY_INLINE void turn_block(const Matrix<const float>& x, float* target) {
  const Full<float> d;
  const std::int64_t step = x.column_stride;
  for (std::int64_t j = 0; j < amx::side; j += lanes_of(d)) {
    for (std::int64_t i = 0; i < amx::side; i += 4) {
      const float* const from = x.data + i + j * step;
      transpose_quads([&](int n) HWY_ATTR { return load_quads(d, from + n * step, 4 * step); },
                      [&](int n, hn::Vec<Full<float>> row)
                          HWY_ATTR { hn::Store(row, d, target + (i + n) * amx::side + j); });
    }
  }
}

/// For one step of one strip, which is filled up with zeros. Returns whether it has lower limbs.
HWY_NOINLINE bool split_block(Matrix<const float> x, Factor factor, Limbs& limbs) {
  const Full<float> d;
  const Full<std::uint32_t> words;
  alignas(64) float room[amx::side * amx::side];
  const bool is_whole = x.rows == amx::side && x.columns == amx::side;
  if (!is_whole || x.column_stride != 1) {
    if (is_whole && x.row_stride == 1) {
      turn_block(x, room);
    } else {
      std::ranges::fill(room, 0.0F);
      put_matrix(x, {room, x.rows, x.columns, amx::side, 1}, false);
    }
    x = {room, amx::side, amx::side, amx::side, 1};
  }
  // Any two terms may share a word, if both factors agree. Those 16 apart need no shuffle.
  const std::int64_t to_partner = factor == Factor::a ? 16 : 16 * x.row_stride;
  const std::int64_t to_half = factor == Factor::a ? 16 * x.row_stride : 16;
  auto lower = hn::Zero(words);
  for (int half = 0; half < 2; ++half) {
    const float* from = x.data + half * to_half;
    for (int row = 0; row < 16; ++row, from += x.row_stride) {
      hn::Vec<Full<std::uint32_t>> own[3];
      hn::Vec<Full<std::uint32_t>> partners[3];
      split_vector(hn::LoadU(d, from), own);
      split_vector(hn::LoadU(d, from + to_partner), partners);
      unrolled<3>([&](int n) HWY_ATTR {
        const auto pairs = hn::Or(partners[n], hn::ShiftRight<16>(own[n]));
        hn::Store(pairs, words, limbs[n][half].words[row]);
        if (n > 0) lower = hn::Or(lower, pairs);
      });
    }
  }
  return !hn::AllTrue(words, hn::Eq(lower, hn::Zero(words)));
}

HWY_NOINLINE SplitFactor split_factor(const Matrix<const float> x, Factor factor, Limbs* limbs) {
  const std::int64_t down = divide_up(x.rows, amx::side);
  const std::int64_t across = divide_up(x.columns, amx::side);
  // It reads x in the order in which that lies.
  const bool by_rows = x.column_stride == 1;
  bool has_lower_limbs = false;
  for (std::int64_t outer = 0; outer < (by_rows ? down : across); ++outer) {
    for (std::int64_t inner = 0; inner < (by_rows ? across : down); ++inner) {
      const auto [i, j] = by_rows ? std::pair(outer, inner) : std::pair(inner, outer);
      has_lower_limbs |=
          split_block(x.part(run_of(x.rows, i, amx::side), run_of(x.columns, j, amx::side)), factor,
                      limbs[factor == Factor::a ? i * across + j : j * down + i]);
    }
  }
  return {limbs, has_lower_limbs};
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
