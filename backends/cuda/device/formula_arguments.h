#pragma once

// What a formula's kernel is told. Outside a plan, sizes and strides are all arguments, so new ones
// seldom need a new kernel. A plan's kernels have them built in.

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

/// Where operands lie along different axes, a block takes `height` positions on the second axis,
/// and as many packs on the first as it has threads for. A warp takes a patch of that, `lanes`
/// packs wide, so that it moves runs of memory along both.
struct Tiling {
  unsigned height;  // 0 if threads just follow the first axis
  unsigned lanes;
};

/// How the threads of a launch go through the elements.
template <class Index>
struct Traversal {
  unsigned threads_x, threads_y;  // of a block
  int layers;                     // how many blocks share a row
  Tiling tiling;
  Packing<Index> packing;
  Loops<Index> across;
  Loops<Index> along;
};

template <class Index>
struct FormulaArguments {
  Reporter reporter;
  bool is_update;  // does nothing after a fault
  int stage;       // which one to run, if several blocks share a row
  Word* partials;  // what those blocks hand on to the later stages
  Integer row_size;
  Slot slots[most_cursors];
  Traversal<Index> traversal;
};

/// Of a plan's kernel. Each of its formulas has a slot for each operand, then one for `row_size`,
/// and then, if it needs them, one for `partials`.
template <int Slots>
struct JointArguments {
  Reporter reporter;
  Slot slots[Slots];
};

/// All drivers take 4 KiB of arguments.
inline constexpr int most_joint_slots = (4096 - sizeof(Reporter)) / sizeof(Slot);

}  // namespace spool::detail::cuda
