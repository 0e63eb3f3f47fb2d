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

/// Whether it applies, and saves more than its transforms cost.
bool suits(const Sliding& s);

/// `bias` may be null.
void convolve(Backend& backend, const Sliding& s, const Tensor& weight, const float* bias);
/// Overwrites `s.x`.
void input_grad(Backend& backend, const Sliding& s, const Tensor& weight);
void weight_grad(Backend& backend, const Sliding& s, Destination dweight);

}  // namespace spool::detail::cpu::winograd
