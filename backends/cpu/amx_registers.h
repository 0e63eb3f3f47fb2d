// AMX has eight registers, each a square of words. Here 0 to 3 hold a tile of 32 x 32 sums in f32.
// 4 and 5 hold 32 terms in bf16 for the upper and the lower rows of that tile, and 6 and 7 for its
// left and right columns. This is assembly because GCC's intrinsics do not say what memory they
// read.

#pragma once

#include <array>
#include <cstdint>

namespace spool::detail::cpu::amx {

/// A tile has so many rows and columns, and one step adds so many terms to it.
constexpr std::int64_t side = 32;

/// Each word holds two terms. A square of a has a row for each row of a, and a square of b has a
/// column for each column of b.
struct alignas(64) Square {
  std::uint32_t words[16][16];
};
/// What one factor gives to one step.
using Halves = std::array<Square, 2>;

struct alignas(64) Block {
  float rows[side][side];
};

/// The thread has the registers while this lives. Holding them longer would slow down each switch
/// between threads.
class Registers {
 public:
  Registers() {
    struct alignas(64) Layout {
      std::uint8_t version[16] = {1};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Layout layout;
    asm volatile("ldtilecfg %0" : : "m"(layout));
  }
  ~Registers() { asm volatile("tilerelease"); }
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;
};

/// While the core's other thread is busy, AMX's instructions take nearly twice as long if they
/// follow each other closely. On an idle core, the gaps cost nothing.
[[gnu::always_inline]] inline void leave_gap() { asm volatile(".rept 10; nop; .endr"); }

template <int Half>
[[gnu::always_inline]] inline void load_a(const Halves& a) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(&a[Half]), "r"(64L), "i"(4 + Half), "m"(a));
  leave_gap();
}
/// This load hints that b need not stay in L1, which leaves the room there to a.
template <int Half>
[[gnu::always_inline]] inline void load_b(const Halves& b) {
  asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" : : "r"(&b[Half]), "r"(64L), "i"(6 + Half), "m"(b));
  leave_gap();
}
template <int OfA, int OfB>
[[gnu::always_inline]] inline void add_quarter() {
  asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2"
               :
               : "i"(6 + OfB), "i"(4 + OfA), "i"(2 * OfA + OfB));
  leave_gap();
}

[[gnu::always_inline]] inline void add_product(const Halves& a, const Halves& b) {
  load_a<0>(a);
  load_b<0>(b);
  add_quarter<0, 0>();
  load_a<1>(a);
  add_quarter<1, 0>();
  load_b<1>(b);
  add_quarter<0, 1>();
  add_quarter<1, 1>();
}
/// With the b of the product before.
[[gnu::always_inline]] inline void add_with_new_a(const Halves& a) {
  load_a<0>(a);
  add_quarter<0, 0>();
  add_quarter<0, 1>();
  load_a<1>(a);
  add_quarter<1, 0>();
  add_quarter<1, 1>();
}
/// With the a of the product before.
[[gnu::always_inline]] inline void add_with_new_b(const Halves& b) {
  load_b<0>(b);
  add_quarter<0, 0>();
  add_quarter<1, 0>();
  load_b<1>(b);
  add_quarter<0, 1>();
  add_quarter<1, 1>();
}

inline void clear_sums() {
  asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
}
inline void store_sums(Block& sums) {
  asm volatile(
      "tilestored %%tmm0, (%1,%2); tilestored %%tmm2, 2048(%1,%2);"
      "tilestored %%tmm1, 64(%1,%2); tilestored %%tmm3, 2112(%1,%2)"
      : "=m"(sums)
      : "r"(&sums), "r"(sizeof sums.rows[0]));
}

}  // namespace spool::detail::cpu::amx
