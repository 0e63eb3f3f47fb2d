#pragma once

// Max pooling. A thread takes a pack of channels of one pixel that is to be written, so the
// gradient needs no atomics either.

#include "spool/backends/cuda/device/elements.cuh"
#include "spool/backends/cuda/device/kernel_arguments.h"

namespace spool::detail::cuda {

/// The pack of this thread in a tensor [N, height, width, packs].
struct PackOfPixel {
  __device__ PackOfPixel(int packs, int height, int width)
      : number(blockIdx.x * block_size + threadIdx.x),
        pack(number % packs),
        x(number / packs % width),
        y(number / packs / width % height),
        sample(number / packs / width / height) {}

  /// The number of the same pack of another pixel, in a tensor with this height and width.
  __device__ int at(int packs, int height, int width, int down, int across) const {
    return ((sample * height + down) * width + across) * packs + pack;
  }

  int number, pack, x, y, sample;
};

template <class Stored, class Real, int Width>
__device__ void max_pool(const Pooling& call) {
  const Pooling::Sliding &down = call.down, &across = call.across;
  const PackOfPixel own(call.packs, down.places, across.places);
  if (own.number >= call.count) return;

  const int none = down.kernel * across.kernel;
  Real best[Width];
  Pack<int, Width> choice;
#pragma unroll
  for (int c = 0; c < Width; ++c) {
    best[c] = __uint_as_float(0xFF800000);
    choice.at[c] = none;
  }
  for (int i = 0; i < down.kernel; ++i) {
    const int y = own.y * down.stride - down.padding + i * down.dilation;
    if (y < 0 || y >= down.size) continue;
    for (int j = 0; j < across.kernel; ++j) {
      const int x = own.x * across.stride - across.padding + j * across.dilation;
      if (x < 0 || x >= across.size) continue;
      const Pack<Stored, Width> pixel = static_cast<const Pack<Stored, Width>*>(
          call.image)[own.at(call.packs, down.size, across.size, y, x)];
#pragma unroll
      for (int c = 0; c < Width; ++c) {
        // The first NaN wins, and else the first of the largest.
        const Real value = convert<Real>(pixel.at[c]);
        if (choice.at[c] != none && (value <= best[c] || best[c] != best[c])) continue;
        best[c] = value;
        choice.at[c] = i * across.kernel + j;
      }
    }
  }
  static_cast<Pack<Stored, Width>*>(call.pooled)[own.number] = pack_of<Stored>(best);
  reinterpret_cast<Pack<int, Width>*>(call.choice)[own.number] = choice;
}

/// The places along an axis whose windows reach over a pixel.
struct Covering {
  __device__ Covering(const Pooling::Sliding& axis, int pixel) : position(pixel + axis.padding) {
    const int beyond = position - (axis.kernel - 1) * axis.dilation;
    first = beyond > 0 ? (beyond + axis.stride - 1) / axis.stride : 0;
    last = position / axis.stride < axis.places ? position / axis.stride : axis.places - 1;
  }

  /// The tap of the window at `place` that falls on the pixel, or -1 if it lies between two.
  __device__ int tap(const Pooling::Sliding& axis, int place) const {
    const int distance = position - place * axis.stride;
    if (axis.dilation == 1) return distance;
    return distance % axis.dilation == 0 ? distance / axis.dilation : -1;
  }

  int position, first, last;
};

template <class Stored, class Real, int Width>
__device__ void max_pool_grad(const Pooling& call) {
  const Pooling::Sliding &down = call.down, &across = call.across;
  const PackOfPixel own(call.packs, down.size, across.size);
  if (own.number >= call.count) return;

  Pack<Stored, Width>& target = static_cast<Pack<Stored, Width>*>(call.image)[own.number];
  Pack<Stored, Width> old{};
  if (call.adds) old = target;
  Real sums[Width];
#pragma unroll
  for (int c = 0; c < Width; ++c) sums[c] = convert<Real>(old.at[c]);

  const Covering lines(down, own.y), columns(across, own.x);
  for (int y = lines.last; y >= lines.first; --y) {
    const int i = lines.tap(down, y);
    for (int x = columns.last; i >= 0 && x >= columns.first; --x) {
      const int j = columns.tap(across, x);
      if (j < 0) continue;
      const int place = own.at(call.packs, down.places, across.places, y, x);
      const Pack<int, Width> choice = reinterpret_cast<const Pack<int, Width>*>(call.choice)[place];
      const Pack<Stored, Width> dy = static_cast<const Pack<Stored, Width>*>(call.pooled)[place];
#pragma unroll
      for (int c = 0; c < Width; ++c) {
        if (choice.at[c] == i * across.kernel + j) sums[c] += convert<Real>(dy.at[c]);
      }
    }
  }
  target = pack_of<Stored>(sums);
}

}  // namespace spool::detail::cuda
