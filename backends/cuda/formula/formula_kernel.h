#pragma once

#include <atomic>

#include "spool/backends/cuda/faults.h"
#include "spool/backends/cuda/formula/outline.h"

namespace spool::detail::cuda {

/// What all calls of a formula with one signature share. The formula keeps it.
class FormulaKernel : public CompiledKernel {
 public:
  static const FormulaKernel& of(const Formula& formula, const Signature& signature);
  FormulaKernel(const Formula& formula, const Signature& signature);

  /// The kernel that takes any sizes. It is compiled on first use, since plans have their own.
  cudaKernel_t handle() const;

  /// For a call of it by the layers that are running now.
  Reporter reporter(Faults& faults) const;

  Outline outline;
  std::string name;
  std::string function;  ///< from `print_function`

 private:
  bool has_rows_;
  std::int64_t serial_;
  mutable std::atomic<cudaKernel_t> handle_ = nullptr;
};

/// Whether the call stores anything.
bool has_work(const FormulaCall& call, const Layout& layout);

/// Calls `visit(cursor)` for each time that a launch goes through a tensor. It reads and writes an
/// output that it adds to.
template <class Visit>
void for_each_pass(const Outline& outline, const Outline::Launch& launch, const Visit& visit) {
  for (int cursor = 0; cursor < outline.index_cursor(); ++cursor) {
    if ((launch.tensors >> cursor & 1U) == 0) continue;
    visit(cursor);
    if (outline.signature.ports[cursor].request == Request::add) visit(cursor);
  }
}

}  // namespace spool::detail::cuda
