// Large products in f32 on AMX, which multiplies bf16 sixteen times as fast as vectors multiply
// f32. Of the nine products of two numbers' limbs, three are no larger than f32's rounding, and the
// other six are summed in f32. A block of b stays in L2, and meets one strip of a at a time.

#if defined(SPOOL_CPU_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_AMX_INL_H
#undef SPOOL_CPU_AMX_INL_H
#else
#define SPOOL_CPU_AMX_INL_H
#endif

#include "spool/backends/cpu/limbs-inl.h"
#include "spool/backends/cpu/tiles-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The limbs of a block of b, in steps. They fill 768 KB.
constexpr std::int64_t steps_in_a_block = 128;

/// The sums of a tile that have left the registers. They go to c while AMX works on the next tile.
class FinishedTile {
 public:
  /// All rows of the one before must have been put.
  void take(const Product<float>& tile) {
    amx::store_sums(sums_);
    tile_ = tile;
    next_row_ = 0;
    has_plain_sums_ = false;
  }

  HWY_INLINE void put_rows(std::int64_t count) {
    const Full<float> d;
    const auto left_inside = hn::FirstN(d, tile_.c.columns);
    const auto right_inside = hn::FirstN(d, std::max<std::int64_t>(tile_.c.columns - 16, 0));
    const std::int64_t step = tile_.c.row_stride;
    const bool adds = tile_.adds;
    const std::int64_t end = std::min(next_row_ + count, tile_.c.rows);
    std::int64_t row = std::exchange(next_row_, end);
    for (float* c = tile_.c.data + row * step; row < end; ++row, c += step) {
      auto left = unscaled(sums_.rows[row]);
      auto right = unscaled(sums_.rows[row] + 16);
      if (HWY_UNLIKELY(!hn::AllTrue(d, hn::IsFinite(hn::Add(left, right))))) {
        mend(row);
        left = hn::Load(d, sums_.rows[row]);
        right = hn::Load(d, sums_.rows[row] + 16);
      }
      if (adds) {
        left = hn::Add(left, hn::MaskedLoad(left_inside, d, c));
        right = hn::Add(right, hn::MaskedLoad(right_inside, d, c + 16));
      }
      hn::BlendedStore(left, left_inside, d, c);
      hn::BlendedStore(right, right_inside, d, c + 16);
    }
  }

 private:
  /// Limbs make NaN of an infinite factor, and their scale makes a very large sum overflow. This
  /// unscales a row in place, and has vectors compute the sums that are not finite.
  [[gnu::cold]] HWY_NOINLINE void mend(std::int64_t row) {
    if (!std::exchange(has_plain_sums_, true)) {
      const Matrix<float> c = {plain_sums_.rows[0], tile_.c.rows, tile_.c.columns, amx::side, 1};
      multiply_alone(Product<float>{tile_.a, tile_.b, c, false, Chain(tile_.a.columns)});
    }
    const Full<float> d;
    for (std::int64_t j = 0; j < amx::side; j += lanes_of(d)) {
      const auto sums = unscaled(&sums_.rows[row][j]);
      hn::Store(hn::IfThenElse(hn::IsFinite(sums), sums, hn::Load(d, &plain_sums_.rows[row][j])), d,
                &sums_.rows[row][j]);
    }
  }

  /// Adding 0 makes all zeros positive, whichever limbs were left out.
  static HWY_INLINE hn::Vec<Full<float>> unscaled(const float* sums) {
    const Full<float> d;
    return hn::MulAdd(hn::Load(d, sums), hn::Set(d, 1 / (limb_scale * limb_scale)), hn::Zero(d));
  }

  amx::Sums sums_;
  amx::Sums plain_sums_;
  Product<float> tile_{};
  std::int64_t next_row_ = 0;
  bool has_plain_sums_ = false;
};

/// Each product of limbs shares a factor with the one before, which saves loading that. In this
/// order, a number times 1 comes out exact, and leaving out limbs that are 0 changes no bit.
HWY_INLINE void multiply_tile(const Product<float>& tile, SplitFactor a, SplitFactor b,
                              Lookahead& next_strip, FinishedTile& finished) {
  const std::int64_t steps = divide_up(tile.a.columns, amx::side);
  const std::int64_t rows_each = divide_up(amx::side, steps);
  amx::clear_sums();
  for (std::int64_t step = 0; step < steps; ++step) {
    const auto& [a0, a1, a2] = a.limbs[step];
    const auto& [b0, b1, b2] = b.limbs[step];
    if (a.has_lower_limbs) {
      if (b.has_lower_limbs) amx::add_product(a1, b1);
      b.has_lower_limbs ? amx::add_with_new_b(b0) : amx::add_product(a1, b0);
      amx::add_with_new_a(a2);
      amx::add_with_new_a(a0);
    } else {
      amx::add_product(a0, b0);
    }
    finished.put_rows(rows_each);
    if (b.has_lower_limbs) {
      amx::add_with_new_b(b1);
      amx::add_with_new_b(b2);
    }
    next_strip.advance(0);
    const Range rows = run_of(tile.c.rows, step, rows_each);
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      fetch<Cache::second>(tile.c.data + i * tile.c.row_stride);
      fetch<Cache::second>(tile.c.data + i * tile.c.row_stride + 16);
    }
  }
  finished.take(tile);
}

/// c must lie by rows.
HWY_NOINLINE void multiply_by_amx(Product<float> p) {
  p.chain = amx_chain(p.a.columns);
  const std::int64_t most_steps = divide_up(static_cast<std::int64_t>(p.chain), amx::side);
  const std::int64_t width =
      even_piece(p.c.columns, steps_in_a_block / most_steps * amx::side, amx::side);
  thread_local KernelMemory memory;
  auto* const room = memory.hold<Limbs>(most_steps * (1 + divide_up(width, amx::side)));
  const amx::Registers registers;
  FinishedTile finished;
  for_each_chain(p, [&](const Product<float>& chain, Range /*later_terms*/) HWY_ATTR {
    const std::int64_t steps = divide_up(chain.a.columns, amx::side);
    for (std::int64_t n = 0; n * width < p.c.columns; ++n) {
      const Product<float> block = chain.columns_of(run_of(p.c.columns, n, width));
      const SplitFactor b = split_factor(block.b, Factor::b, room + most_steps);
      const std::int64_t tiles = divide_up(block.c.columns, amx::side);
      for (std::int64_t i = 0; i * amx::side < p.c.rows; ++i) {
        const Range rows = run_of(p.c.rows, i, amx::side);
        const SplitFactor a = split_factor(block.a.rows_of(rows), Factor::a, room);
        Lookahead next_strip(block.a.rows_of(run_of(p.c.rows, i + 1, amx::side)), tiles * steps);
        for (std::int64_t j = 0; j < tiles; ++j) {
          multiply_tile(
              block.part(rows, run_of(block.c.columns, j, amx::side), {0, block.a.columns}), a,
              {b.limbs + j * steps, b.has_lower_limbs}, next_strip, finished);
        }
      }
    }
  });
  finished.put_rows(amx::side);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
