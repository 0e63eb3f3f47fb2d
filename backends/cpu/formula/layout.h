#pragma once

#include "spool/backends/cpu/formula/operands.h"

namespace spool::detail::cpu {

/// One axis of the loop nest, with each cursor's stride along it.
struct Axis {
  std::int64_t size;
  std::array<std::int64_t, max_cursors> strides;
};

/// Axes from the innermost outwards. There is always at least one.
struct Nest {
  int rank = 0;
  std::array<Axis, max_rank> axes;

  const Axis& innermost() const { return axes[0]; }
  std::int64_t count() const {
    std::int64_t product = 1;
    for (int n = 0; n < rank; ++n) product *= axes[n].size;
    return product;
  }
};

/// The loops of one call, ordered by the operands' strides and merged where those allow. A formula
/// without rows gets its innermost axis as the row.
struct Layout {
  explicit Layout(const FormulaCall& call);

  Level level_of(int cursor) const;

  int cursor_count;
  Nest along;   // within a row
  Nest across;  // from row to row
  bool rows_are_lanes = false;
};

}  // namespace spool::detail::cpu
