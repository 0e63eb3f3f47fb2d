#pragma once

#include <span>

#include "spool/backends/cpu/parallel.h"

namespace spool::detail::cpu {

enum class Direction : std::uint8_t { gather, scatter };

/// Between a contiguous [outer, positions, inner], which the indices point into, and a contiguous
/// [outer, indices, inner].
template <class T>
struct IndexedRows {
  Direction direction;
  const T* source;
  T* target;
  const std::int64_t* index;
  const T* scale;  // null for ones
  std::int64_t outer;
  std::int64_t indices;
  std::int64_t positions;
  std::int64_t inner;
  bool adds;

  /// Whether four outer rows at a time are worth interleaving.
  bool goes_by_fours() const { return inner == 1 && scale != nullptr && indices >= positions; }
};

bool are_in_range(std::span<const std::int64_t> index, std::int64_t positions, int threads);

/// Threads never share an element of the target, and each takes the indices in order.
void move_rows(const IndexedRows<float>& rows, int threads);
void move_rows(const IndexedRows<double>& rows, int threads);

}  // namespace spool::detail::cpu
