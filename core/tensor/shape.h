#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "spool/core/error.h"

namespace spool {

/// The most axes that a tensor may have.
inline constexpr int max_rank = 8;

/// A size still to be found: by `reshape`, or by a `ShapeSolver`.
inline constexpr std::int64_t unknown = -1;

/// One number for each axis, held in place.
class Shape {
 public:
  constexpr Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  /// With `rank` axes of one size.
  static Shape filled(int rank, std::int64_t size);

  /// The number of axes.
  int rank() const { return rank_; }

  /// The product of the sizes.
  std::int64_t count() const {
    std::int64_t product = 1;
    for (const std::int64_t size : *this) product *= size;
    return product;
  }

  /// A negative axis counts from the end. Unchecked: see `resolve_axis`.
  std::int64_t& operator[](int axis) { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  std::int64_t operator[](int axis) const { return sizes_[axis < 0 ? axis + rank_ : axis]; }

  /// The first size, for loops.
  const std::int64_t* begin() const { return sizes_.data(); }
  /// Past the last.
  const std::int64_t* end() const { return sizes_.data() + rank_; }

  /// Adds an axis at the end.
  void push_back(std::int64_t size) {
    if (rank_ == max_rank) fail("a tensor has at most {} axes", max_rank);
    sizes_[rank_++] = size;
  }

  /// A copy with the size of one axis changed.
  Shape with(int axis, std::int64_t size) const;
  /// A copy without this axis.
  Shape without(int axis) const;
  /// A copy with a new axis, which becomes axis `axis`.
  Shape inserted(int axis, std::int64_t size) const;
  /// The axes before `axis`.
  Shape before(int axis) const;

  /// Whether the ranks and all sizes are equal.
  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a.sizes_[axis] != b.sizes_[axis]) return false;
    }
    return true;
  }

 private:
  int rank_ = 0;
  std::array<std::int64_t, max_rank> sizes_{};
};

/// Steps between neighbours along each axis, in elements.
using Strides = Shape;

/// Such as `[?, 10]`.
std::string to_string(const Shape& shape);

/// `axis` counted from the front. Throws if `shape` has no such axis.
int resolve_axis(int axis, const Shape& shape, std::string_view parameter = "axis");

/// By NumPy's rules.
bool can_broadcast(const Shape& a, const Shape& b);
/// Whether `shape` can be stretched to exactly `target`.
bool broadcasts_to(const Shape& shape, const Shape& target);
/// The shape that both broadcast to. Throws if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// `shape.count()`, after refusing negative sizes and a product too large to address.
std::int64_t checked_count(const Shape& shape);

/// Row-major strides.
Strides contiguous_strides(const Shape& shape);

/// Strides without gaps that order the axes in memory as `model` does.
Strides dense_strides(const Shape& shape, const Strides& model);

}  // namespace spool

template <>
struct fmt::formatter<spool::Shape> : spool::detail::ToStringFormatter {};
