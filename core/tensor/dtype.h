#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spool/core/error.h"

namespace spool {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  boolean,  ///< true or false, in one byte
  u8,       ///< an integer from 0 to 255
  i32,      ///< a signed integer of 32 bits
  i64,      ///< a signed integer of 64 bits
  f16,      ///< IEEE half precision, computed in f32
  bf16,     ///< the range of f32 with 8 significant bits, computed in f32
  f32,      ///< `float`
  f64,      ///< `double`
};

/// Whether it is f16, bf16, f32 or f64.
constexpr bool is_floating(DType dtype) { return dtype >= DType::f16; }
/// Whether it is u8, i32 or i64.
constexpr bool is_integer(DType dtype) { return dtype != DType::boolean && !is_floating(dtype); }

/// Whether it is f16 or bf16.
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// Bytes in one element.
constexpr std::int64_t size_of(DType dtype) {
  constexpr std::array<std::uint8_t, 8> sizes = {1, 1, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<std::size_t>(dtype)];
}

/// The dtype in which real arithmetic on `dtype` is done: f64 for f64, else f32.
constexpr DType compute_dtype(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

/// Bits in the significand of a floating dtype, the implicit one included.
constexpr int significand_bits(DType dtype) {
  switch (dtype) {
    case DType::bf16: return 8;
    case DType::f16: return 11;
    case DType::f32: return 24;
    default: return 53;
  }
}

/// The dtype that holds the values of both, by PyTorch's rules.
constexpr DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::f32;
  return a < b ? b : a;
}

/// Such as "f32".
std::string_view to_string(DType dtype);

/// A C++ type that a tensor's elements can be read and written as.
template <class T>
concept Element =
    std::is_same_v<T, bool> || std::is_same_v<T, std::uint8_t> || std::is_same_v<T, float> ||
    std::is_same_v<T, double> || (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4);

/// The dtype that stores a `T`.
template <Element T>
constexpr DType dtype_of() {
  if (std::is_same_v<T, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) == 1) return DType::u8;
  return sizeof(T) == 4 ? DType::i32 : DType::i64;
}

}  // namespace spool

template <>
struct fmt::formatter<spool::DType> : spool::detail::ToStringFormatter {};
