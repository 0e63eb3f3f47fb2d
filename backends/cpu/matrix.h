#pragma once

#include <cstdint>
#include <cstdlib>

#include "spool/backends/cpu/range.h"
#include "spool/core/backend/amx.h"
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

/// The order in which each element of a product sums its terms, which decides how it rounds.
/// A number n means that each n terms are summed from 0, one after another, and then added to c.
/// A number under -1 has AMX sum so many at a time, in its own order; c must then lie by rows or by
/// columns.
// NOLINTNEXTLINE(performance-enum-size): it also holds lengths
enum class Chain : std::int32_t {
  any = 0,        ///< whichever is fastest for these sizes
  by_lanes = -1,  ///< each lane of a vector has a sum; a must lie by rows, or b by columns
};

/// The chain for tiles of a product whose factors are both used many times.
constexpr Chain long_chain(std::int64_t terms) { return Chain(even_piece(terms, 512, 16)); }

constexpr Chain amx_chain(std::int64_t terms, std::int64_t most) {
  return Chain(-even_piece(terms, most, 32));
}
/// 0 for a chain that is not on AMX.
constexpr std::int64_t length_on_amx(Chain chain) {
  return chain < Chain::by_lanes ? -static_cast<std::int64_t>(chain) : 0;
}

/// Up to so many rows of a do not repay packing or widening a large b.
constexpr std::int64_t few_rows = 32;

/// c = a b, or c += a b, with any strides and no size 0. `c` overlaps neither of the others. The
/// numbers of b may be stored in a half type.
template <class T, class Stored = T>
struct Product {
  static constexpr bool is_half = std::is_enum_v<Stored>;

  Matrix<const T> a;
  Matrix<const Stored> b;
  Matrix<T> c;
  bool adds;
  Chain chain = Chain::any;

  Product transposed() const {
    return {b.transposed(), a.transposed(), c.transposed(), adds, chain};
  }
  /// What these terms give these rows and columns of c.
  Product part(Range rows, Range columns, Range terms) const {
    return {a.part(rows, terms), b.part(terms, columns), c.part(rows, columns), adds, chain};
  }
  Product columns_of(Range columns) const { return part({0, c.rows}, columns, {0, a.columns}); }
  std::int64_t multiplications() const { return c.rows * c.columns * a.columns; }
  /// In the units of `parts_for`.
  std::int64_t work() const { return multiplications() / 2 + a.columns * (c.rows + c.columns); }

  /// Whether a has so few rows, and b is so large, that b is best read once and as it lies.
  bool streams_b() const {
    return c.rows <= few_rows && b.column_stride == 1 && c.columns >= 512 &&
           a.columns * std::abs(b.row_stride) > (64 << 10);
  }
  /// Whether one factor is so thin that tiles would leave many lanes empty, and the other lies
  /// along the terms. Those must repay adding up the lanes, and any copy of the thin factor.
  bool suits_dots() const {
    const auto [thin, wide] = std::minmax(c.rows, c.columns);
    const bool lie_well = a.column_stride == 1 && b.row_stride == 1;
    if (lie_well && thin <= 8) return true;
    if (a.columns < std::max<std::int64_t>(12 * thin, 32)) return false;
    // Tiles would also have to widen a half type first.
    if (is_half) return lie_well && c.rows <= few_rows;
    const bool can_copy = wide >= 64 && (c.rows == wide ? a.column_stride : b.row_stride) == 1;
    return (lie_well || can_copy) && thin <= 20 && round_up(thin, 16) - thin >= 2;
  }
  /// A half type is cheap to split and has fewer limbs, so AMX pays with far fewer rows.
  bool takes_amx() const {
    // For f32 this only spares small products the call of `suits_amx`, whose bounds are higher.
    if (std::is_same_v<T, double> || std::min(c.rows, c.columns) < (is_half ? 12 : few_rows))
      return false;
    if (c.row_stride != 1 && c.column_stride != 1) return false;
    if (is_half) return std::min(a.columns, c.columns) >= 128 && has_amx();
    return c.column_stride == 1 ? suits_amx(c.rows, a.columns, c.columns)
                                : suits_amx(c.columns, a.columns, c.rows);
  }
  /// What `Chain::any` comes to. Parts that are given the chain of the whole round as it would.
  Chain chosen_chain() const {
    if (chain != Chain::any) return chain;
    if (a.columns <= 16) return Chain(a.columns);
    // A half type passes through AMX faster, so it takes more terms to repay putting a tile away.
    if (takes_amx()) return amx_chain(a.columns, is_half && b.row_stride == 1 ? 1024 : 256);
    if (suits_dots()) return Chain::by_lanes;
    // The processor can fetch ahead in only so many rows of a large factor at once.
    const Product<Stored, T> other = {
        b.transposed(), a.transposed(), {nullptr, c.columns, c.rows, 0, 0}, adds};
    if (streams_b() || other.streams_b()) return Chain(16);
    // In the gradient of a small weight over many rows, L2 must hold a chain and the next one.
    if (a.column_stride != 1 && b.row_stride != 1 && c.rows + c.columns <= 384 && a.columns >= 1024)
      return Chain(even_piece(a.columns, 128, 16));
    // A factor that meets only a few tiles is read once, and best from end to end.
    const bool is_thin =
        (c.columns <= 32 && a.column_stride == 1) || (c.rows <= 32 && b.row_stride == 1);
    return is_thin ? Chain(even_piece(a.columns, 2048, 16)) : long_chain(a.columns);
  }
};

/// The bits of numbers in the half types.
enum class Bf16Bits : std::uint16_t {};
enum class F16Bits : std::uint16_t {};

/// Computes on the calling thread. Any number of threads may call it at once.
void multiply_alone(const Product<float>& product);
void multiply_alone(const Product<double>& product);
void multiply_alone(const Product<float, Bf16Bits>& product);
void multiply_alone(const Product<float, F16Bits>& product);

/// target = source, on the calling thread.
void copy_matrix(const Matrix<const float>& source, const Matrix<float>& target);

/// target += source, on the calling thread.
void add_matrix(const Matrix<const float>& source, const Matrix<float>& target);
void add_matrix(const Matrix<const double>& source, const Matrix<double>& target);

}  // namespace spool::detail::cpu
