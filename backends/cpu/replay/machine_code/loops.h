#pragma once

#include "spool/backends/cpu/formula/recipe.h"
#include "spool/core/plan/plan.h"

namespace spool::detail::cpu {

/// The loops of a formula's call, with one axis taken out to fill the lanes of vectors. A formula
/// without rows has that axis as its row. Strides are in bytes, and the cursor after the operands'
/// counts `index_in_row`.
struct Loops {
  /// `most_lanes` is what the processor has.
  Loops(const Call& call, int most_lanes);

  Cadence cadence_of(int cursor) const;
  std::int64_t row_size() const;

  Axis lanes{};
  int width = 0;  // of the vectors, in lanes
  bool rows_are_lanes = false;
  std::vector<Axis> along;  // from the innermost outwards
  std::vector<Axis> across;
};

}  // namespace spool::detail::cpu
