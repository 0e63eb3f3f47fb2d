#include "spool/backends/cuda/formula/formula_kernel.h"

#include <algorithm>
#include <bit>

#include "spool/backends/cuda/formula/print.h"
#include "spool/backends/cuda/kernels.h"
#include "spool/core/formula/unmet.h"

namespace spool::detail::cuda {
namespace {

std::atomic<std::int64_t> kernel_count = 0;

}  // namespace

const FormulaKernel& FormulaKernel::of(const Formula& formula, const Signature& signature) {
  KernelCache& cache = formula.kernels();
  const CompiledKernel* cached = cache.find(signature.key());
  if (cached == nullptr)
    cached = cache.insert(signature.key(), std::make_unique<FormulaKernel>(formula, signature));
  return static_cast<const FormulaKernel&>(*cached);
}

FormulaKernel::FormulaKernel(const Formula& formula, const Signature& signature)
    : outline(formula, signature),
      name(kernel_name(formula.program())),
      function(print_function(outline)),
      has_rows_(formula.has_rows()),
      serial_(++kernel_count) {}

cudaKernel_t FormulaKernel::handle() const {
  if (handle_ == nullptr)
    handle_ = compiled_kernel(print_kernel(outline, name), name, outline.signature.architecture);
  return handle_;
}

// `Team::fail` packs the row and the check into one integer, and this unpacks them for the error
// message. The messages are copied, since a fault may be read after the formula has gone.
Reporter FormulaKernel::reporter(Faults& faults) const {
  const std::vector<std::string>& messages = outline.program.messages;
  if (messages.empty()) return faults.observer();
  std::vector<bool> shows_integer(messages.size());
  for (const ir::Instruction& instruction : outline.program.code) {
    if (instruction.op == ir::Op::require)
      shows_integer[instruction.number] = instruction.kind == ir::Kind::integer;
  }
  const auto describe = [messages, shows_integer, has_rows = has_rows_](const Fault& fault) {
    const std::int64_t check = fault.rank / fault.size % std::ssize(messages);
    const Scalar shown = shows_integer[check] ? Scalar(static_cast<Integer>(fault.shown))
                                              : Scalar(std::bit_cast<double>(fault.shown));
    return describe_unmet(messages[check], shown, has_rows,
                          fault.rank / fault.size / std::ssize(messages));
  };
  return faults.reporter(serial_, describe);
}

bool has_work(const FormulaCall& call, const Layout& layout) {
  const auto has_elements = [](const Destination& output) {
    return !output.is_skipped() && output.tensor().count() > 0;
  };
  return std::ranges::any_of(call.outputs, has_elements) && layout.across.count() > 0;
}

}  // namespace spool::detail::cuda
