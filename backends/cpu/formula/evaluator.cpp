#include "spool/backends/cpu/formula/evaluator.h"

#include <string>

#include "spool/backends/cpu/formula/compile.h"
#include "spool/backends/cpu/formula/sweep.h"

namespace spool::detail::cpu {
namespace {

/// An output this large would push everything else out of the caches and be gone before its use.
constexpr std::int64_t streamed_bytes = std::int64_t{24} << 20;

/// Where each cursor starts, and what the plan has to know about it.
class Binding {
 public:
  Binding(const FormulaCall& call, const Layout& layout) {
    int cursor = 0;
    for (const Operand& input : call.inputs) {
      if (input.tensor() != nullptr) {
        bind(cursor, *input.tensor(), layout.level_of(cursor), Request::write);
      } else {
        bind(cursor, input.number());
      }
      ++cursor;
    }
    int written = 0;
    bool aliased = false;
    for (const Destination& output : call.outputs) {
      addresses_[cursor] = nullptr;
      if (!output.is_skipped()) {
        bind(cursor, output.tensor(), std::max(layout.level_of(cursor), per_row), output.request());
        const bool is_new =
            std::count(addresses_.begin(), addresses_.begin() + cursor, addresses_[cursor]) == 0;
        if (is_new && output.tensor().count() * size_of(output.tensor().dtype()) >= streamed_bytes)
          signature.set(Signature::streaming);
        aliased = aliased || !is_new;
        ++written;
      }
      ++cursor;
    }
    if (aliased && written > 1) signature.set(Signature::aliased);
    signature.set(cursor, DType::i64, layout.level_of(cursor), Request::write);
    addresses_[cursor] = addresses_[cursor + 1] = nullptr;
  }

  std::span<void* const> addresses() const { return addresses_; }

  Signature signature;

 private:
  void bind(int cursor, const Tensor& tensor, Level level, Request request) {
    addresses_[cursor] = tensor.has_data() ? tensor.address() : nullptr;
    signature.set(cursor, tensor.dtype(), level, tensor.has_data() ? request : Request::skip);
    if (tensor.dtype() == DType::f64) signature.set(Signature::doubles);
  }

  void bind(int cursor, const Scalar& number) {
    if (number.is_integer()) {
      addresses_[cursor] = &(integers_[cursor] = number.integer());
    } else {
      addresses_[cursor] = &(reals_[cursor] = number.real());
    }
    signature.set(cursor, number.is_integer() ? DType::i64 : DType::f64, uniform, Request::write);
  }

  std::array<void*, max_cursors> addresses_;
  std::array<std::int64_t, max_operands> integers_;
  std::array<double, max_operands> reals_;
};

void report(const Formula& formula, std::span<const Scratch> scratch) {
  const Failure* first = nullptr;
  for (const Scratch& part : scratch) {
    const Failure& failure = part.frame.failure;
    if (failure.row >= 0 && (first == nullptr || failure.row < first->row)) first = &failure;
  }
  if (first == nullptr) return;
  std::string message = formula.program().messages[first->message];
  if (const std::size_t place = message.find("{}"); place != std::string::npos) {
    const Scalar& shown = first->shown;
    message.replace(
        place, 2,
        shown.is_integer() ? std::to_string(shown.integer()) : fmt::format("{:.7g}", shown.real()));
  }
  fail("{} ({} {})", message, formula.has_rows() ? "row" : "element", first->row);
}

}  // namespace

void Evaluator::run(const FormulaCall& call, int threads) {
  const Layout layout(call);
  const std::int64_t rows = layout.across.count();
  if (rows == 0) return;
  Binding binding(call, layout);
  Signature& signature = binding.signature;
  const KernelSet& kernels = signature.has(Signature::doubles) ? doubles_ : singles_;
  const Tiling tiling(layout, kernels.lanes, call.formula.has_rows());
  signature.set_kernels(kernels);
  if (tiling.chunks > 1 && call.formula.has_rows()) signature.set(Signature::split_rows);

  KernelCache& cache = call.formula.kernels();
  const CompiledKernel* cached = cache.find(signature.key());
  if (cached == nullptr) cached = cache.insert(signature.key(), compile(call.formula, signature));
  const auto& plan = static_cast<const Plan&>(*cached);

  const int worth =
      parts_for(threads, rows * layout.along.count() * std::max<std::int64_t>(plan.cost, 1));
  const std::size_t parts = std::min<std::int64_t>(worth, std::max(tiling.groups, tiling.chunks));
  if (scratch_.size() < parts) scratch_.resize(parts);
  const std::span scratch(scratch_.data(), parts);
  sweep(plan, layout, tiling, binding.addresses(), scratch, threads);
  report(call.formula, scratch);
}

}  // namespace spool::detail::cpu
