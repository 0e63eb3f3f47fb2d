#pragma once

#include <algorithm>

#include "spool/backends/cpu/formula/operands.h"

namespace spool::detail::cpu {

/// The loops of one call, with the choice of what a vector holds.
struct Layout : detail::Layout {
  /// Fewer rows than this, side by side, are not worth a vector of their own.
  static constexpr std::int64_t fewest_lanes = 8;

  explicit Layout(const FormulaCall& call)
      : detail::Layout(call),
        rows_are_lanes(is_across_first &&
                       across.innermost().size >= std::min(fewest_lanes, along.innermost().size)) {}

  Cadence cadence_of(int cursor) const {
    if (along.moves(cursor)) return per_element;
    return across.moves(cursor) ? per_row : uniform;
  }

  bool rows_are_lanes;
};

}  // namespace spool::detail::cpu
