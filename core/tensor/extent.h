#pragma once

#include "spool/core/tensor/shape.h"

namespace spool::detail {

/// The memory that a layout reaches over, in elements.
struct Extent {
  std::int64_t before = 0;   // from the lowest address to the first element
  std::int64_t length = 0;   // from the lowest address to past the highest
  bool may_overlap = false;  // two positions may be the same element
};

/// Throws for strides that do not fit the shape, or that reach too far to address.
Extent extent_of(const Shape& shape, const Strides& strides);

/// The axes, with those that move through memory sorted from the longest stride to the shortest.
/// An axis of size 1 keeps its place.
Shape memory_order(const Shape& shape, const Strides& strides);

}  // namespace spool::detail
