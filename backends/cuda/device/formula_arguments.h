#pragma once

// What a formula's kernel is told at each launch. Sizes and strides are all here, and none in the
// source, so new ones seldom need a new kernel.

#include "spool/backends/cuda/device/fault_record.h"

namespace spool::detail::cuda {

inline constexpr int most_axes = 8;
inline constexpr int most_cursors = 22;

/// The address of a tensor, or a number.
union Slot {
  void* data;
  Integer integer;
  double f64;
  float f32;
};

/// Axes from the innermost outwards, with each cursor's strides.
template <class Index>
struct Loops {
  int rank;
  Index count;  // the product of the sizes
  Index sizes[most_axes];
  Index strides[most_axes][most_cursors];
};

/// A thread takes several elements at a time from the innermost axis, which the loops therefore
/// count in packs. Element `i` of pack `p` is at position `p * pitch + i * spacing`, if that is
/// below `size`.
template <class Index>
struct Packing {
  Index size;
  Index pitch;
  Index spacing;
  unsigned aligned;             // the cursors whose whole packs are aligned runs of memory
  Index strides[most_cursors];  // between the elements of a pack
};

template <class Index>
struct FormulaArguments {
  Reporter reporter;
  bool is_update;  // does nothing after a fault
  int layers;      // how many blocks share a row
  int stage;       // which one to run, if several do
  Word* partials;  // what those blocks hand on to the later stages
  Integer row_size;
  Slot slots[most_cursors];
  Packing<Index> packing;
  Loops<Index> across;
  Loops<Index> along;
};

}  // namespace spool::detail::cuda
