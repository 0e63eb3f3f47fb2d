#pragma once

#include "spool/core/backend/layout.h"

namespace spool::detail::cpu {

/// Whether it only copies its one input.
bool is_identity(const Formula& formula);

/// Does the call if it is a large copy of f32 into another order, which tiles would read one number
/// at a time. Returns whether it was.
bool try_transposing(const FormulaCall& call, const detail::Layout& layout, int threads);

}  // namespace spool::detail::cpu
