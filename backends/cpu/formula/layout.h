#pragma once

#include "spool/backends/cpu/formula/plan.h"
#include "spool/core/backend/backend.h"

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

/// The tensor of input or output `cursor`; null for a number and for a skipped output.
inline const Tensor* tensor_at(const FormulaCall& call, std::size_t cursor) {
  if (cursor < call.inputs.size()) return call.inputs[cursor].tensor();
  const Destination& output = call.outputs[cursor - call.inputs.size()];
  return output.is_skipped() ? nullptr : &output.tensor();
}

}  // namespace spool::detail::cpu
