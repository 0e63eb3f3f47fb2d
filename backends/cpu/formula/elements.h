#pragma once

// Conversions between elements in memory and in registers. They are free of branches, so that
// compilers vectorize loops over them. Highway's own round bf16 toward zero and lose f16's
// infinities below AVX2.

#include <bit>
#include <cstdint>
#include <limits>

namespace spool::detail::cpu {

enum class Bool : std::uint8_t {};
enum class F16 : std::uint16_t {};
enum class Bf16 : std::uint16_t {};

inline float to_float(Bf16 value) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(value) << 16);
}

inline float to_float(F16 value) {
  const auto bits = static_cast<std::int32_t>(value);
  const std::int32_t magnitude = bits & 0x7FFF;
  const auto subnormal = std::bit_cast<std::int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const std::int32_t rebiased =
      (magnitude << 13) + ((magnitude >= 0x7C00 ? 255 - 31 : 127 - 15) << 23);
  const std::int32_t is_subnormal = -static_cast<std::int32_t>(magnitude < 0x400);
  return std::bit_cast<float>((subnormal & is_subnormal) | (rebiased & ~is_subnormal) |
                              (bits & 0x8000) << 16);
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
constexpr std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1U)) >> count;
}

inline Bf16 to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<Bf16>((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0U : round_off(bits, 16));
}

inline F16 to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  // Beside 0.5, an f32's last place is worth 2^-24, as an f16 subnormal's is: adding rounds to it.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
  const std::uint32_t normal = round_off(magnitude - ((127U - 15U) << 23), 13);
  const std::uint32_t is_subnormal = -static_cast<std::uint32_t>(magnitude < (113U << 23));
  std::uint32_t result = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  result = result > 0x7C00U ? 0x7C00U : result;
  result = magnitude > 0x7F800000U ? 0x7E00U : result;
  return static_cast<F16>(result | (bits >> 16 & 0x8000U));
}

/// An f32 that a half type rounds as it would `value`. Plain rounding could move an f64 onto a tie,
/// so that keeps 13 bits of its fraction, of which the last also says whether any more were set.
template <class From>
float on_the_way_to_half(From value) {
  if constexpr (std::is_same_v<From, double>) {
    constexpr std::uint64_t rest = (std::uint64_t{1} << 39) - 1;
    const auto bits = std::bit_cast<std::uint64_t>(value);
    value = std::bit_cast<double>((bits | ((bits & rest) + rest)) & ~rest);
  }
  return static_cast<float>(value);
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return static_cast<To>(value != Bool{});
  } else if constexpr (std::is_enum_v<From>) {
    return to_float(value);
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(value != 0);
  } else if constexpr (std::is_same_v<To, F16>) {
    return to_f16(on_the_way_to_half(value));
  } else if constexpr (std::is_same_v<To, Bf16>) {
    return to_bf16(on_the_way_to_half(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (value >= From{0x1p63}) return std::numeric_limits<To>::max();
    if (value < From{-0x1p63}) return std::numeric_limits<To>::min();
    return value == value ? static_cast<To>(value) : 0;  // NOLINT(misc-redundant-expression): NaN
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace spool::detail::cpu
