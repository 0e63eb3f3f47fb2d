#pragma once

#include "spool/core/formula/program.h"

namespace spool::detail {

/// The sets have bit `n` for input `n` of the whole program.
struct PrunedProgram {
  ir::Program program;
  std::uint64_t inputs;  // that it still has, in their order
  std::uint64_t read;    // the others count only by their dtypes
};

/// The code that this set of outputs and the program's checks need. It keeps at least `inputs`.
PrunedProgram prune(const ir::Program& whole, std::uint64_t outputs, std::uint64_t inputs = 0);

}  // namespace spool::detail
