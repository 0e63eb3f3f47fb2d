#pragma once

#include <string>

#include "spool/backends/cuda/device/formula_arguments.h"
#include "spool/backends/cuda/formula/outline.h"

namespace spool::detail::cuda {

/// The same for all kernels of a formula, in every run, so that profiles can be compared.
std::string kernel_name(const ir::Program& program);

/// The CUDA source of the function `run`, which does one thread's `Assignment`.
std::string print_function(const Outline& outline);

/// The CUDA source of one kernel, which takes `FormulaArguments`.
std::string print_kernel(const Outline& outline, const std::string& name);

/// As an initializer.
std::string print_traversal(const Traversal<Integer>& traversal);

/// Calls in one launch that differ only in their slots.
struct Series {
  const Outline* outline;
  std::string_view function;
  std::string_view traversal;
  int stage;
  std::int64_t blocks;  ///< in a layer of one call
  std::int64_t layers;
  int slots;  ///< of one call
  int calls;
};

/// The source of a kernel that takes `JointArguments`, and gives each call in turn its blocks.
std::string print_joint_kernel(std::span<const Series> all, const std::string& name,
                               bool are_updates);

}  // namespace spool::detail::cuda
