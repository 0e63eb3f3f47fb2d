#pragma once

#include "spool/core/backend/backend.h"

namespace spool::detail::cpu {

/// Compiles and runs a call whose output is too large for the caches. The interpreter reads,
/// computes and writes a tile in turn, so that memory idles, and compiling takes little beside such
/// a call. No output may be an input. False if the call is still the interpreter's to run, as when
/// a `require` is not met.
bool run_large_formula(const FormulaCall& call, int threads);

}  // namespace spool::detail::cpu
