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

/// A `Product` of which either factor may be in a half type.
struct AmxProduct {
  AmxProduct part(Range rows, Range columns, Range terms) const {
    return {a.part(rows, terms), b.part(terms, columns), c.part(rows, columns), adds};
  }
  std::int64_t terms() const { return b.bytes.rows; }

  Factor a;
  Factor b;
  Matrix<float> c;
  bool adds;
};

/// The sums of a tile that have left the registers. They go to c while AMX works on the next tile.
class FinishedTile {
 public:
  /// All rows of the one before must have been put.
  void take(const AmxProduct& tile) {
    is_turned_ = tile.c.column_stride != 1;
    amx::store_sums(is_turned_ ? spare_ : sums_);
    tile_ = tile;
    c_ = is_turned_ ? tile.c.transposed() : tile.c;
    next_row_ = 0;
    has_plain_sums_ = false;
  }

  /// c, or c transposed, whichever lies by rows, gets so many more of those.
  HWY_INLINE void put_rows(std::int64_t count) {
    if (is_turned_ && next_row_ == 0) turn_block(spare_.rows[0], amx::side, sums_);
    const Full<float> d;
    const auto left_inside = hn::FirstN(d, c_.columns);
    const auto right_inside = hn::FirstN(d, std::max<std::int64_t>(c_.columns - 16, 0));
    const std::int64_t stride = c_.row_stride;
    const bool adds = tile_.adds;
    const std::int64_t end = std::min(next_row_ + count, c_.rows);
    for (std::int64_t row = std::exchange(next_row_, end); row < end; ++row) {
      auto left = unscaled(sums_.rows[row]);
      auto right = unscaled(sums_.rows[row] + 16);
      if (HWY_UNLIKELY(!hn::AllTrue(d, hn::IsFinite(hn::Add(left, right))))) {
        mend(row);
        left = hn::Load(d, sums_.rows[row]);
        right = hn::Load(d, sums_.rows[row] + 16);
      }
      float* const c = c_.data + row * stride;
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
      spare_ = {};
      const Matrix<float> plain = {spare_.rows[0], c_.rows, c_.columns, amx::side, 1};
      multiply_by_vectors(is_turned_ ? plain.transposed() : plain);
    }
    const Full<float> d;
    for (std::int64_t j = 0; j < amx::side; j += lanes_of(d)) {
      const auto sums = unscaled(&sums_.rows[row][j]);
      hn::Store(hn::IfThenElse(hn::IsFinite(sums), sums, hn::Load(d, &spare_.rows[row][j])), d,
                &sums_.rows[row][j]);
    }
  }

  void multiply_by_vectors(const Matrix<float>& c) const {
    // The kernels for vectors take a half type only as b.
    const bool swaps = tile_.a.dtype != DType::f32;
    const Matrix<const float> a = swaps ? tile_.b.as<float>().transposed() : tile_.a.as<float>();
    (swaps ? tile_.a : tile_.b).visit([&]<class T>(const Matrix<const T>& b) {
      multiply_alone(Product<float, T>{a, swaps ? b.transposed() : b, swaps ? c.transposed() : c,
                                       false, Chain(a.columns)});
    });
  }

  /// Adding 0 makes all zeros positive, whichever limbs were left out.
  static HWY_INLINE hn::Vec<Full<float>> unscaled(const float* sums) {
    const Full<float> d;
    return hn::MulAdd(hn::Load(d, sums), hn::Set(d, 1 / (limb_scale * limb_scale)), hn::Zero(d));
  }

  amx::Block sums_;
  amx::Block spare_;  // for sums that are yet to be turned, and then for those of vectors
  AmxProduct tile_{};
  Matrix<float> c_{};
  std::int64_t next_row_ = 0;
  bool is_turned_ = false;
  bool has_plain_sums_ = false;
};

/// Each product of limbs shares a factor with the one before, which saves loading that. In this
/// order, a number times 1 comes out exact, and leaving out limbs that are 0 changes no bit.
HWY_INLINE void multiply_tile(const AmxProduct& tile, SplitFactor a, SplitFactor b,
                              Lookahead& next_strip, FinishedTile& finished) {
  const std::int64_t steps = divide_up(tile.terms(), amx::side);
  const std::int64_t rows_each = divide_up(amx::side, steps);
  const Matrix<float> c = tile.c.column_stride == 1 ? tile.c : tile.c.transposed();
  amx::clear_sums();
  for (std::int64_t step = 0; step < steps; ++step) {
    const auto& [a0, a1, a2] = a.limbs[step];
    const auto& [b0, b1, b2] = b.limbs[step];
    if (a.count > 1) {
      if (b.count > 1) amx::add_product(a1, b1);
      b.count > 1 ? amx::add_with_new_b(b0) : amx::add_product(a1, b0);
      if (a.count > 2) amx::add_with_new_a(a2);
      amx::add_with_new_a(a0);
    } else {
      amx::add_product(a0, b0);
    }
    finished.put_rows(rows_each);
    if (b.count > 1) amx::add_with_new_b(b1);
    if (b.count > 2) amx::add_with_new_b(b2);
    next_strip.advance(0);
    const Range rows = run_of(c.rows, step, rows_each);
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      fetch<Cache::second>(c.data + i * c.row_stride);
      fetch<Cache::second>(c.data + i * c.row_stride + 16);
    }
  }
  finished.take(tile);
}

/// c must lie by rows or by columns.
HWY_NOINLINE void multiply_limbs(const AmxProduct& p, std::int64_t length) {
  const std::int64_t most_steps = divide_up(length, amx::side);
  const std::int64_t width =
      even_piece(p.c.columns, steps_in_a_block / most_steps * amx::side, amx::side);
  thread_local KernelMemory memory;
  auto* const room = memory.hold<Limbs>(most_steps * (1 + divide_up(width, amx::side)));
  const amx::Registers registers;
  FinishedTile finished;
  const std::int64_t blocks = divide_up(p.c.columns, width);
  for (std::int64_t n = 0; n < divide_up(p.terms(), length) * blocks; ++n) {
    AmxProduct block = p.part({0, p.c.rows}, run_of(p.c.columns, n % blocks, width),
                              run_of(p.terms(), n / blocks, length));
    block.adds = p.adds || n >= blocks;
    const Range terms = {0, block.terms()};
    const std::int64_t steps = divide_up(terms.size(), amx::side);
    const std::int64_t tiles = divide_up(block.c.columns, amx::side);
    const SplitFactor b = split(block.b, Role::b, room + most_steps);
    for (std::int64_t i = 0; i * amx::side < p.c.rows; ++i) {
      const Range rows = run_of(p.c.rows, i, amx::side);
      const SplitFactor a = split(block.a.part(rows, terms), Role::a, room);
      Lookahead next_strip =
          block.a.part(run_of(p.c.rows, i + 1, amx::side), terms)
              .visit([&](const auto& x) HWY_ATTR { return Lookahead(x, tiles * steps); });
      for (std::int64_t j = 0; j < tiles; ++j) {
        multiply_tile(block.part(rows, run_of(block.c.columns, j, amx::side), terms), a,
                      {b.limbs + j * steps, b.count}, next_strip, finished);
      }
    }
  }
  finished.put_rows(amx::side);
}

/// It transposes the product where that spares turning a half type, or else turning c.
template <class Stored>
void multiply_by_amx(const Product<float, Stored>& p, std::int64_t length) {
  const bool transposes =
      (std::is_same_v<Stored, float> ? p.c.column_stride : p.b.column_stride) != 1;
  multiply_limbs(transposes ? AmxProduct{Factor::of(p.b.transposed()), Factor::of(p.a.transposed()),
                                         p.c.transposed(), p.adds}
                            : AmxProduct{Factor::of(p.a), Factor::of(p.b), p.c, p.adds},
                 length);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
