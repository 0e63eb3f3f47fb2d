#pragma once

#include <string>

#include "spool/backends/cuda/formula/outline.h"

namespace spool::detail::cuda {

/// The same for all kernels of a formula, in every run, so that profiles can be compared.
std::string kernel_name(const ir::Program& program);

/// The CUDA source of one kernel, which takes `FormulaArguments`.
std::string print_kernel(const Outline& outline, const std::string& name);

}  // namespace spool::detail::cuda
