#pragma once

#include "spool/core/formula/program.h"

namespace spool::detail {

/// Roughly, in simple operations such as an addition.
constexpr std::int64_t cost_of(ir::Op op) {
  using ir::Op;
  if (op == Op::div || op == Op::sqrt) return 4;
  const bool is_function = op >= Op::quotient && op <= Op::erfc;
  return is_function ? 16 : 1;
}

}  // namespace spool::detail
