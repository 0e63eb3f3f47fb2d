#pragma once

#include "spool/backends/cpu/formula/recipe.h"

namespace spool::detail::cpu {

struct RegisterInfo {
  Cadence cadence;
  std::int64_t element_bytes;
  bool may_be_one_vector = false;
};

/// Completes a recipe that has its steps: gives each result a buffer, and sizes the frame.
void assign_buffers(Recipe& recipe, const std::vector<RegisterInfo>& registers);

}  // namespace spool::detail::cpu
