#include <algorithm>
#include <bit>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/formula/geometry.h"
#include "spool/backends/cuda/formula/print.h"
#include "spool/core/backend/staging.h"
#include "spool/core/formula/unmet.h"

namespace spool::detail::cuda {
namespace {

std::atomic<std::int64_t> kernel_count = 0;

struct FormulaKernel : CompiledKernel {
  FormulaKernel(const Formula& formula, const Signature& signature) : outline(formula, signature) {
    const std::string name = kernel_name(formula.program());
    handle = compiled_kernel(print_kernel(outline, name), name, signature.architecture);
  }

  Outline outline;
  cudaKernel_t handle;
  std::int64_t serial = ++kernel_count;
};

const FormulaKernel& kernel_for(const Formula& formula, const Signature& signature) {
  KernelCache& cache = formula.kernels();
  const CompiledKernel* cached = cache.find(signature.key());
  if (cached == nullptr)
    cached = cache.insert(signature.key(), std::make_unique<FormulaKernel>(formula, signature));
  return static_cast<const FormulaKernel&>(*cached);
}

/// `Team::fail` packs the row and the check into one integer, and this unpacks them for the error
/// message. The messages are copied, since a fault may be read after the formula has gone.
Reporter reporter_for(Faults& faults, const Formula& formula, const FormulaKernel& kernel) {
  const std::vector<std::string>& messages = formula.program().messages;
  if (messages.empty()) return faults.observer();
  std::vector<bool> shows_integer(messages.size());
  for (const ir::Instruction& instruction : kernel.outline.program.code) {
    if (instruction.op == ir::Op::require)
      shows_integer[instruction.number] = instruction.kind == ir::Kind::integer;
  }
  const auto describe = [=, has_rows = formula.has_rows()](const Fault& fault) {
    const std::int64_t check = fault.rank / fault.size % std::ssize(messages);
    const Scalar shown = shows_integer[check] ? Scalar(static_cast<Integer>(fault.shown))
                                              : Scalar(std::bit_cast<double>(fault.shown));
    return describe_unmet(messages[check], shown, has_rows,
                          fault.rank / fault.size / std::ssize(messages));
  };
  return faults.reporter(kernel.serial, describe);
}

/// A formula without rows is one with rows of a single element.
Layout layout_of(const FormulaCall& call) {
  Layout layout(call);
  if (call.formula.has_rows()) return layout;
  Nest& across = layout.across;
  if (across.count() == 1) across.rank = 0;
  std::copy_backward(across.axes.begin(), across.axes.begin() + across.rank,
                     across.axes.begin() + across.rank + 1);
  across.axes[0] = std::exchange(layout.along.axes[0], {1, {}});
  ++across.rank;
  return layout;
}

}  // namespace

void CudaBackend::formula(const FormulaCall& call) {
  const auto has_elements = [](const Destination& output) {
    return !output.is_skipped() && output.tensor().count() > 0;
  };
  if (std::ranges::none_of(call.outputs, has_elements)) return;
  const Layout layout = layout_of(call);
  if (layout.across.count() == 0) return;
  const FormulaKernel& kernel = kernel_for(call.formula, {call, layout, architecture_});
  const Outline& outline = kernel.outline;
  const bool packs_rows = outline.signature.packs_rows();

  std::array<const Tensor*, max_operands> tensors{};
  for (int cursor = 0; cursor < max_operands; ++cursor) {
    if ((outline.tensors >> cursor & 1U) != 0) tensors[cursor] = tensor_at(call, cursor);
  }
  const auto launch_stages = [&](auto arguments) {
    arguments.reporter = reporter_for(faults_, call.formula, kernel);
    arguments.is_update = call.is_update;
    const Grid grid =
        grid_for_teams(arguments.across.count, arguments.along.count, packs_rows, resident_blocks_);
    arguments.layers = static_cast<int>(grid.layers);
    if (grid.layers == 1) return stream_.launch(kernel.handle, grid, arguments);

    const Tensor partials = empty({outline.reduction_count, grid.layers, arguments.across.count,
                                   packs_rows ? outline.width : 1},
                                  DType::i64);
    arguments.partials = data_of<Word>(partials);
    for (; arguments.stage < outline.reducing_stages; ++arguments.stage)
      stream_.launch(kernel.handle, grid, arguments);
    if (outline.finishes_at(Cadence::per_element)) stream_.launch(kernel.handle, grid, arguments);
    ++arguments.stage;
    if (outline.finishes_at(Cadence::per_row))
      stream_.launch(kernel.handle, {grid.blocks, grid.threads}, arguments);
  };
  stream_.submit(tensors, [&] {
    outline.signature.is_wide ? launch_stages(arguments_for<Integer>(call, layout, outline))
                              : launch_stages(arguments_for<int>(call, layout, outline));
  });
}

}  // namespace spool::detail::cuda
