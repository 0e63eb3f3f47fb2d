#include "spool/backends/cpu/formula/evaluator.h"

#include <algorithm>

#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/compile.h"
#include "spool/backends/cpu/formula/sweep.h"
#include "spool/backends/cpu/formula/transposing.h"
#include "spool/backends/cpu/large_formula.h"
#include "spool/core/formula/unmet.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cpu {
namespace {

/// An output this large would push everything else out of the caches and be gone before its use.
constexpr std::int64_t streamed_bytes = std::int64_t{24} << 20;

Signature signature_of(const FormulaCall& call, const Layout& layout, const Cursors& starts) {
  Signature signature;
  const auto add_tensor = [&](int cursor, const Tensor& tensor, Cadence least, Request request) {
    signature.set(cursor, tensor.dtype(), std::max(layout.cadence_of(cursor), least),
                  tensor.has_data() ? request : Request::skip);
    if (tensor.dtype() == DType::f64) signature.set(Signature::doubles);
  };
  int cursor = 0;
  for (const Operand& input : call.inputs) {
    if (input.tensor() != nullptr) {
      add_tensor(cursor, *input.tensor(), uniform, Request::write);
    } else {
      signature.set(cursor, dtype_of(input.number()), uniform, Request::write);
    }
    ++cursor;
  }
  for (const Destination& output : call.outputs) {
    if (!output.is_skipped()) {
      add_tensor(cursor, output.tensor(), per_row, output.request());
      const bool is_large =
          output.tensor().count() * size_of(output.tensor().dtype()) >= streamed_bytes;
      if (is_large && !overwrites_operand(call, starts)) signature.set(Signature::streaming);
    }
    ++cursor;
  }
  signature.set(cursor, DType::i64, layout.cadence_of(cursor), Request::write);
  if (outputs_alias(call, starts)) signature.set(Signature::aliased);
  return signature;
}

/// Whether a call sums so few terms that a tile, which holds one line of each, would be tiny.
bool is_few_terms(const FormulaCall& call, const Layout& layout) {
  const auto is_exact = [](const Destination& output) {
    return output.is_skipped() || output.tensor().dtype() == compute_dtype(output.tensor().dtype());
  };
  const std::int64_t terms = layout.along.count();
  return call.formula.terms() != nullptr && call.formula.program().messages.empty() &&
         std::has_single_bit(call.along) && terms >= 2 && terms <= 4 && layout.rows_are_lanes &&
         layout.across.count() >= 8 * terms * layout.across.innermost().size &&
         std::ranges::all_of(call.outputs, is_exact);
}

[[noreturn]] void report(const FormulaCall& call, const Failure& failure) {
  throw Error(describe_unmet(call.formula.program().messages[failure.message], failure.shown,
                             call.formula.has_rows(), call.first_row + failure.row));
}

}  // namespace

void Evaluator::run(const FormulaCall& call, int threads) {
  ++runs_;
  Memo* memo = memos_.find(call);
  if (memo == nullptr || !scratch_[0].holds(memo->frame())) return run_afresh(call, threads);
  const DenormalScope denormals(memo->denormals());
  if (const Failure& failure = memo->run(); failure.row >= 0) report(call, failure);
}

[[gnu::noinline]] void Evaluator::run_afresh(const FormulaCall& call, int threads) {
  const auto has_elements = [](const Destination& output) {
    return !output.is_skipped() && output.tensor().count() > 0;
  };
  if (std::ranges::none_of(call.outputs, has_elements)) return;
  const Layout layout(call);
  const std::int64_t rows = layout.across.count();
  if (is_few_terms(call, layout)) return run_term_by_term(call, threads);
  if (try_transposing(call, layout, threads)) return;
  Cursors starts{};
  std::array<Number, max_operands> numbers;
  for (std::size_t n = 0; n < call.inputs.size() + call.outputs.size(); ++n) {
    if (const Tensor* tensor = tensor_at(call, n)) {
      starts[n].data = tensor->has_data() ? tensor->address() : nullptr;
    } else if (n < call.inputs.size()) {
      starts[n].data = numbers[n].hold(call.inputs[n].number());
    }
  }
  Signature signature = signature_of(call, layout, starts);
  if (signature.has(Signature::streaming) && run_large_formula(call, threads)) return;
  const KernelSet& kernels = signature.has(Signature::doubles) ? doubles_ : singles_;
  const Tiling tiling(layout, kernels.lanes, call.formula.has_rows());
  signature.set_kernels(kernels);

  if (tiling.chunks > 1 && call.formula.has_rows()) signature.set(Signature::split_rows);

  KernelCache& cache = call.formula.kernels();
  const CompiledKernel* cached = cache.find(signature.key());
  if (cached == nullptr) cached = cache.insert(signature.key(), compile(call.formula, signature));
  const auto& recipe = static_cast<const Recipe&>(*cached);

  const int worth =
      parts_for(threads, rows * layout.along.count() * std::max<std::int64_t>(recipe.cost, 1));
  const std::size_t parts = tiling.parts(worth);
  if (scratch_.size() < parts) scratch_.resize(parts);
  const std::span scratch(scratch_.data(), parts);
  const DenormalScope denormals(denormals_of(call));
  sweep(recipe, layout, tiling, starts, scratch, worth);
  if (tiling.groups == 1 && tiling.chunks == 1)
    memos_.place_for(call).keep(call, recipe, scratch[0].frame);

  // Rows count from 0 and "none" is -1, so as unsigned numbers the first failure is the least.
  const auto row_of = [](const Scratch& part) {
    return static_cast<std::uint64_t>(part.frame.failure.row);
  };
  const Failure& first = std::ranges::min_element(scratch, {}, row_of)->frame.failure;
  if (first.row >= 0) report(call, first);
}

void Evaluator::run_term_by_term(const FormulaCall& call, int threads) {
  const int axis = std::countr_zero(call.along);
  const int from_end = axis - call.shape.rank();
  const Shape shape = call.shape.with(axis, 1);
  std::array<std::optional<Tensor>, max_operands> views;
  std::array<Operand, max_operands> inputs;
  std::array<Destination, max_operands> outputs;
  std::ranges::copy(call.outputs, outputs.begin());
  for (std::int64_t term = 0; term < call.shape[axis]; ++term) {
    for (std::size_t n = 0; n < call.inputs.size(); ++n) {
      const Tensor* x = call.inputs[n].tensor();
      const bool has_terms = x != nullptr && x->rank() >= -from_end && x->shape()[from_end] > 1;
      inputs[n] = has_terms ? views[n].emplace(view::slice(*x, from_end, term, 1)) : call.inputs[n];
    }
    run({*call.formula.terms(),
         {inputs.data(), call.inputs.size()},
         {outputs.data(), call.outputs.size()},
         shape,
         0},
        threads);
    for (Destination& output : outputs) {
      if (!output.is_skipped()) output = {output.tensor(), Request::add};
    }
  }
}

}  // namespace spool::detail::cpu
