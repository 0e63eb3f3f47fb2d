#pragma once

// Winograd's F(2 x 2, 3 x 3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks": 16 multiplications for four results, where the sums as written take 36.
// Images are channels-last and in f32.

#include "spool/backends/cpu/sliding.h"

namespace spool::detail::cpu::winograd {

/// Sixteen matrices, one after another.
struct Planes {
  Matrix<float> operator[](int n) const {
    return {first.data + n * step, first.rows, first.columns, first.row_stride,
            first.column_stride};
  }
  /// Row i of plane n, for any n.
  auto row(std::int64_t i) const {
    return [data = first.at(i, 0), distance = step](int n) { return data + n * distance; };
  }

  Matrix<float> first;
  std::int64_t step;
};

/// Channels or outputs in blocks. The last takes any that would not fill a vector.
struct Blocking {
  static constexpr std::int64_t widest = 64;

  /// The widest blocks of which there are `shares`, but none narrower than `least`.
  static Blocking among(std::int64_t shares, std::int64_t size, std::int64_t least) {
    Blocking blocking{size};
    while (blocking.side > least && blocking.count() < shares) blocking.side /= 2;
    return blocking;
  }
  std::int64_t count() const { return divide_up(size - 15, side); }
  Range operator[](std::int64_t n) const {
    return {n * side, n + 1 == count() ? size : (n + 1) * side};
  }

  std::int64_t size;
  std::int64_t side = widest;
};

/// The planes of all tiles. Each block of their channels or outputs lies by itself, as a panel.
struct AllPlanes {
  AllPlanes(Backend& backend, std::int64_t tile_count, std::int64_t width)
      : tiles(tile_count),
        blocks{width},
        step(odd_lines(tiles * round_up(width, 16))),
        memory(backend.empty({16, step}, DType::f32)) {}

  /// `columns` are within one block.
  Planes of(Range rows, Range columns) const {
    const Range block = blocks[std::min(columns.begin / blocks.side, blocks.count() - 1)];
    const std::int64_t pitch = round_up(block.size(), 16);
    float* const start = data_of<float>(memory) + block.begin * tiles;
    return {{start + rows.begin * pitch + columns.begin - block.begin, rows.size(), columns.size(),
             pitch, 1},
            step};
  }

  std::int64_t tiles;
  Blocking blocks;
  std::int64_t step;
  Tensor memory;
};

/// How many tiles lie along an axis. A tile's two results lie as far apart as the taps do: with a
/// dilation of 3, the tiles have places 0 and 3, 1 and 4, 2 and 5, then 6 and 9, and so on.
inline std::int64_t tiles_along(const Sliding& s, int axis) {
  const std::int64_t size = s.result_size[axis];
  const std::int64_t step = s.window.dilation[axis];
  return size / (2 * step) * step + std::min(size % (2 * step), step);
}

inline std::int64_t tiles_of(const Sliding& s) {
  const Size2d size = s.result_size;
  return s.y.rows / (size.height * size.width) * tiles_along(s, 0) * tiles_along(s, 1);
}

/// Whether it applies, and saves more than its transforms cost.
bool suits(const Sliding& s);

/// `bias` may be null.
void convolve(Backend& backend, const Sliding& s, const Tensor& weight, const float* bias);
/// Overwrites `s.x`.
void input_grad(Backend& backend, const Sliding& s, const Tensor& weight);
void weight_grad(Backend& backend, const Sliding& s, Destination dweight);

/// Whether the weights outweigh the images, as in the last layers of a network. The three functions
/// above then leave the work to the two below.
inline bool has_few_tiles(const Sliding& s) {
  return std::min(s.channels, s.outputs) > 128 && tiles_of(s) >= 12 && tiles_of(s) <= 512;
}
/// If `s.is_reversed`, `weight` is that of the convolution which `s` goes backwards through.
void convolve_few_tiles(Backend& backend, const Sliding& s, const Tensor& weight,
                        const float* bias);
void sum_few_tiles(Backend& backend, const Sliding& s, Destination dweight);

}  // namespace spool::detail::cpu::winograd
