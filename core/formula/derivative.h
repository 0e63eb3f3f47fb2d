#pragma once

#include "spool/core/formula/program.h"

namespace spool::detail {

/// Reverse mode on a formula. See `Formula::gradient_of`.
ir::Program derivative_of(const ir::Program& program, int wanted);

/// The sets have bit `n` for output `n`.
struct AdjointOptions {
  unsigned given = 0;    // the outputs that have a gradient
  unsigned per_row = 0;  // the outputs that are stored once for each row
  /// The program is linear in the inputs whose gradients will be used, which have no values.
  bool is_linear = false;
};

/// Reverse mode on any formula, also on one that is a gradient already. The result takes the
/// program's inputs and then a gradient for each output, and gives a gradient for each input. It
/// may have too many operands to run before it is pruned.
ir::Program adjoint_of(const ir::Program& program, const AdjointOptions& options);

}  // namespace spool::detail
