#pragma once

// CUDA's built-in names, so that the host's compiler takes a kernel's source. Like NVRTC, it offers
// no standard library.

#include "hardware.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// Blocks run one after another. The device fills a library's zeroed data with garbage before each.
#define __shared__ static
#define threadIdx simulated::hardware->thread
#define blockIdx simulated::hardware->block
#define blockDim simulated::hardware->block_size
#define gridDim simulated::hardware->grid_size

extern "C" [[gnu::visibility("hidden")]] char __bss_start[], _end[];

namespace simulated {

static const Hardware* hardware;

template <auto Function, class Argument>
constexpr Kernel kernel_of(void (*)(Argument)) {
  const auto run = [](const Hardware& current, const void* argument) {
    hardware = &current;
    Function(*static_cast<const Argument*>(argument));
  };
  const auto clear_padding = [](void* argument) {
    __builtin_clear_padding(static_cast<Argument*>(argument));
  };
  return {run, clear_padding, sizeof(Argument), __bss_start, _end};
}

}  // namespace simulated

#define SIMULATE(name)                                                                 \
  extern "C" [[gnu::visibility("default")]] const simulated::Kernel simulated_##name = \
      simulated::kernel_of<name>(name)

inline void __syncthreads() { simulated::hardware->barrier(); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = simulated::hardware->shuffle_xor(mask, bits, distance);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// Threads change places only at barriers and shuffles, so plain code is atomic.
inline unsigned long long atomicCAS(unsigned long long* word, unsigned long long expected,
                                    unsigned long long value) {
  const unsigned long long old = *word;
  if (old == expected) *word = value;
  return old;
}
inline unsigned long long atomicMax(unsigned long long* word, unsigned long long value) {
  const unsigned long long old = *word;
  if (old < value) *word = value;
  return old;
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

#define UNARY(name)               \
  extern "C" double name(double); \
  inline float name(float x) { return __builtin_##name##f(x); }
UNARY(fabs)
UNARY(floor)
UNARY(sqrt)
UNARY(exp)
UNARY(expm1)
UNARY(log)
UNARY(log1p)
UNARY(tanh)
UNARY(sin)
UNARY(cos)
UNARY(erf)
UNARY(erfc)
extern "C" double pow(double, double);
extern "C" double fma(double, double, double);
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
// NOLINTEND(bugprone-macro-parentheses)

// What device/ptx.cuh has in assembly.
namespace spool::detail::cuda {

inline float f16_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_f16(float value) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(value));
}

/// cvt.rn.bf16x2.f32: to the nearest, ties to even, and any NaN becomes 0x7FFF.
inline unsigned floats_to_bf16(float low, float high) {
  const auto nearest = [](float value) {
    const unsigned bits = __float_as_uint(value);
    const unsigned kept = bits >> 16;
    const unsigned lost = bits & 0xFFFF;
    return value != value ? 0x7FFF : kept + (lost > 0x8000 || (lost == 0x8000 && kept % 2 == 1));
  };
  return nearest(low) | nearest(high) << 16;
}

}  // namespace spool::detail::cuda
