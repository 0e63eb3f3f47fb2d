#pragma once

#include <cstdint>

#include "spool/backends/cpu/range.h"
#include "spool/core/tensor/tensor.h"

namespace spool::detail::cpu {

template <class T>
struct Matrix {
  T* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  T* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix part(Range down, Range across) const {
    return {at(down.begin, across.begin), down.size(), across.size(), row_stride, column_stride};
  }
  Matrix rows_of(Range down) const { return part(down, {0, columns}); }
  Matrix columns_of(Range across) const { return part({0, rows}, across); }
  /// Whether each row is contiguous.
  bool is_by_rows() const { return columns == 1 || column_stride == 1; }

  operator Matrix<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, rows, columns, row_stride, column_stride};
  }
};

/// Matrix `item` of those in the last two axes, counted in row-major order.
template <class T>
Matrix<T> matrix_of(const Tensor& x, std::int64_t item) {
  T* data = static_cast<T*>(x.address());
  for (int axis = x.rank() - 3; item > 0; item /= x.shape()[axis--])
    data += item % x.shape()[axis] * x.strides()[axis];
  return {data, x.shape()[-2], x.shape()[-1], x.strides()[-2], x.strides()[-1]};
}

/// c = a b, or c += a b, with any strides and no size 0. `c` overlaps neither of the others.
template <class T>
struct Product {
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  bool adds;

  Product transposed() const { return {b.transposed(), a.transposed(), c.transposed(), adds}; }
  /// What these terms give these rows and columns of c.
  Product part(Range rows, Range columns, Range terms) const {
    return {a.part(rows, terms), b.part(terms, columns), c.part(rows, columns), adds};
  }
  std::int64_t multiplications() const { return c.rows * c.columns * a.columns; }
  /// In the units of `parts_for`.
  std::int64_t work() const { return multiplications() / 2 + a.columns * (c.rows + c.columns); }
};

/// Computes on the calling thread. Any number of threads may call it at once.
void multiply_alone(const Product<float>& product);
void multiply_alone(const Product<double>& product);

/// target += source, on the calling thread.
void add_matrix(const Matrix<const float>& source, const Matrix<float>& target);
void add_matrix(const Matrix<const double>& source, const Matrix<double>& target);

}  // namespace spool::detail::cpu
