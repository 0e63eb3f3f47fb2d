#pragma once

#include "spool/backends/cuda/device/formula_arguments.h"
#include "spool/backends/cuda/formula/outline.h"
#include "spool/backends/cuda/stream.h"

namespace spool::detail::cuda {

/// A formula without rows is one with rows of a single element. If one of its operands lies along
/// another axis than the outputs do, that axis comes second.
Layout layout_of(const FormulaCall& call);

/// The first slot is for the first input, and so on.
void fill_slots(Slot* slots, const FormulaCall& call, const Outline& outline);

/// The threads that a call has to keep busy.
struct Crowd {
  std::int64_t resident_blocks;
  /// In a block. More only add teams that have no row, so the result's bits stay the same.
  std::int64_t least_threads = warp_size;
};

template <class Index>
Traversal<Index> traversal_for(const FormulaCall& call, const Layout& layout,
                               const Outline& outline, const Crowd& crowd);

template <class Index>
std::int64_t blocks_in_a_layer(const Traversal<Index>& traversal, const Outline& outline);

/// Of the i64 tensor in which blocks that share rows leave their partial results.
template <class Index>
Shape shape_of_partials(const Traversal<Index>& traversal, const Outline& outline) {
  return {outline.reduction_count, traversal.layers, traversal.across.count,
          outline.signature.packs_rows() ? outline.width : 1};
}

}  // namespace spool::detail::cuda
