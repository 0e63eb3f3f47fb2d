#pragma once

// Straight-line code on vectors of 8 or 16 f32, in which each operation makes a new value.

#include <array>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "spool/core/tensor/dtype.h"
#include "spool/core/tensor/scalar.h"

namespace spool::detail::cpu {

/// A kernel's vectors all have one width: that of AVX2, or that of AVX-512.
inline constexpr int narrow_lanes = 8;
inline constexpr int wide_lanes = 16;
/// Of a slot and of a constant, at either width.
inline constexpr int vector_bytes = 4 * wide_lanes;

struct Vector {
  enum class Home : std::uint8_t { none, computed, constant, slot, accumulator };

  Home home = Home::none;
  int number = 0;  // among those with that home

  bool operator==(const Vector&) const = default;
  explicit operator bool() const { return home != Home::none; }
};

/// Up to a vector's worth of elements, from where a cursor points.
struct Elements {
  int cursor = 0;
  std::int64_t offset = 0;  // in bytes
  std::int64_t stride = 0;
  int count = 0;
  DType dtype = DType::f32;
};

/// A mask has all bits set in the lanes where it is true.
// clang-format off
enum class Code : std::uint8_t {
  move, add, sub, mul, div, sqrt, floor,
  larger, smaller,                        // these give b if either is NaN
  mul_add, neg_mul_add,                   // a b + c, and c - a b
  less, less_equal, equal, not_equal, unordered,
  select,                                 // a ? b : c
  bit_and, bit_or, bit_xor,
  sub_words, words_to_real,               // on the lanes as 32-bit integers
  shift_left, shift_right,                // by `amount`; the sign is kept
  widen,                                  // half of the lanes to f64; the upper if `amount` is 1
  narrow,                                 // two such halves back to f32
  round_to_f16,                           // and back to f32
  swap_lanes,                             // that lie `amount` apart
  load,                                   // any dtype as reals
  position,                               // the cursor's own value, in every lane
  mend,                                   // a, but `exact`(b, c) in the first `amount` lanes' NaNs
  // The rest have no result.
  prefetch,                               // the cache line of the first element
  store,                                  // a mask as booleans, or reals; bf16 must be rounded
  stream,                                 // a whole aligned vector of f32, past the caches
  fail_if,                                // any of the first `amount` lanes of a mask is true
};
// clang-format on

struct VectorOp {
  Code code{};
  std::array<Vector, 3> arguments{};
  Vector result{};
  int amount = 0;
  Elements elements{};
  bool is_in_doubles = false;  // the arithmetic and `shift_left` work on lanes of f64
  float (*exact)(float, float) = nullptr;
};

using VectorOps = std::vector<VectorOp>;

/// The vectors that kernels read from memory, each held once.
class Constants {
 public:
  using Words = std::array<std::uint32_t, wide_lanes>;

  Vector of(const Words& words);
  /// A vector of its own, which follows `number` at each `reread_variables`.
  Vector of_variable(const Scalar& number);
  void reread_variables();
  const void* data() const { return vectors_.data(); }

 private:
  struct alignas(vector_bytes) Aligned {
    Words words;
  };

  std::vector<Aligned> vectors_;
  std::map<Words, int> numbers_;
  std::map<const Scalar*, int> variables_;
};

class VectorWriter {
 public:
  explicit VectorWriter(Constants& constants) : constants_(constants) {}

  Vector variable(const Scalar& number) { return constants_.of_variable(number); }

  Vector emit(Code code, Vector a, Vector b = {}, Vector c = {});
  Vector emit(Code code, Vector a, int amount);
  Vector emit(Code code, const Elements& elements, Vector a = {});
  /// Sets a slot or an accumulator.
  void emit_to(Vector target, Code code, Vector a, Vector b = {}, Vector c = {});

  /// Lets a fast approximation leave rare arguments to the standard library, by giving NaN for
  /// them.
  Vector mend(Vector usual, float (*exact)(float, float), Vector x, Vector y);

  Vector real(double value);
  Vector word(std::uint32_t bits);
  /// A mask.
  Vector first_lanes(int count);
  /// 0, `step`, 2 `step`, ...
  Vector ramp(std::int64_t step);

  /// The operations since the last call.
  VectorOps take() { return std::exchange(ops_, {}); }

  int lanes_in_use = 0;        // the others may hold anything
  bool is_in_doubles = false;  // while it is set, it holds for operations and for `real`

 private:
  Vector append(VectorOp op);

  Constants& constants_;
  VectorOps ops_;
  int values_ = 0;
};

/// One operation from each in turn, so that the processor always has independent work.
VectorOps interleave(const std::vector<VectorOps>& strands);
/// How many computed values are needed at once.
int register_pressure(const VectorOps& ops);

// Accurate to a few units in the last place, with IEEE's special values.
Vector emit_exp(VectorWriter& w, Vector x);
Vector emit_expm1(VectorWriter& w, Vector x);
Vector emit_log(VectorWriter& w, Vector x);
Vector emit_log1p(VectorWriter& w, Vector x);
Vector emit_tanh(VectorWriter& w, Vector x);
Vector emit_sin(VectorWriter& w, Vector x);
Vector emit_cos(VectorWriter& w, Vector x);
Vector emit_erf(VectorWriter& w, Vector x);
Vector emit_erfc(VectorWriter& w, Vector x);
/// The powers 1 and 2 are exactly `x` and `x` times `x`.
Vector emit_pow(VectorWriter& w, Vector x, Vector y);

/// To the nearest value of `dtype`, and to the even one of two.
Vector emit_rounding(VectorWriter& w, Vector x, DType dtype);

}  // namespace spool::detail::cpu
