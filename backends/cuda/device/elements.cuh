#pragma once

// Elements as they lie in memory, and their conversions, which round as the CPU's do. Only the
// bits of a NaN may differ.

#include "spool/backends/cuda/device/fault_record.h"
#include "spool/backends/cuda/device/ptx.cuh"

namespace spool::detail::cuda {

struct Flag {
  unsigned char bits;
};
struct F16 {
  unsigned short bits;
};
struct Bf16 {
  unsigned short bits;
};

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <class T>
inline constexpr bool is_real = is_same<T, float> || is_same<T, double>;

inline constexpr Integer most_integer = 0x7FFFFFFFFFFFFFFF;
inline constexpr Integer least_integer = -most_integer - 1;

/// Two values as bf16, the first in the low half.
__device__ inline unsigned to_bf16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  return floats_to_bf16(first, second);
#else
  const auto rounded = [](float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return rounded(first) | rounded(second) << 16;
#endif
}

/// An f32 that a half type rounds as it would `value`; the CPU's elements.h says how.
template <class From>
__device__ float on_the_way_to_half(From value) {
  if constexpr (is_same<From, double>) {
    constexpr long long rest = (1LL << 39) - 1;
    const long long bits = __double_as_longlong(value);
    value = __longlong_as_double((bits | ((bits & rest) + rest)) & ~rest);
  }
  return static_cast<float>(value);
}

template <class To, class From>
__device__ To convert(From value) {
  if constexpr (is_same<From, Flag>) {
    return value.bits != 0;
  } else if constexpr (is_same<From, F16>) {
    return f16_to_float(value.bits);
  } else if constexpr (is_same<From, Bf16>) {
    return __uint_as_float(unsigned{value.bits} << 16);
  } else if constexpr (is_same<To, Flag>) {
    return {value};
  } else if constexpr (is_same<To, F16>) {
    return {float_to_f16(on_the_way_to_half(value))};
  } else if constexpr (is_same<To, Bf16>) {
    return {static_cast<unsigned short>(to_bf16_pair(on_the_way_to_half(value), 0))};
  } else if constexpr (is_real<From> && is_same<To, Integer>) {
    if (value >= From(0x1p63)) return most_integer;
    if (value < From(-0x1p63)) return least_integer;
    return value != value ? 0 : static_cast<Integer>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Neighbouring elements, which move in as few instructions as their size allows.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
  T at[Width];
};

template <class Stored, class T, int Width>
__device__ Pack<Stored, Width> pack_of(const T (&values)[Width]) {
  Pack<Stored, Width> pack;
  if constexpr (is_same<Stored, Bf16> && Width % 2 == 0) {
#pragma unroll
    for (int i = 0; i < Width; i += 2) {
      const unsigned pair =
          to_bf16_pair(on_the_way_to_half(values[i]), on_the_way_to_half(values[i + 1]));
      pack.at[i].bits = static_cast<unsigned short>(pair);
      pack.at[i + 1].bits = static_cast<unsigned short>(pair >> 16);
    }
  } else {
#pragma unroll
    for (int i = 0; i < Width; ++i) pack.at[i] = convert<Stored>(values[i]);
  }
  return pack;
}

}  // namespace spool::detail::cuda
