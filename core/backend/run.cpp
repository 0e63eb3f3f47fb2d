#include "spool/core/backend/run.h"

#include <algorithm>
#include <array>
#include <optional>

#include "spool/core/tensor/view.h"

namespace spool {
namespace {

using Destinations = std::array<Destination, max_operands>;

/// The axes of `space` that `shape` is broadcast along.
AxisMask lacking_axes(const Shape& shape, const Shape& space) {
  AxisMask mask = 0;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int own = axis - space.rank() + shape.rank();
    if (space[axis] != 1 && (own < 0 || shape[own] == 1)) mask |= 1U << axis;
  }
  return mask;
}

/// A formula without rows runs once for each set of axes to sum over, with no temporary.
void run_summing(Backend& backend, const FormulaCall& call) {
  const std::size_t count = call.outputs.size();
  std::array<AxisMask, max_operands> summed{};
  for (std::size_t n = 0; n < count; ++n) {
    const Destination& output = call.outputs[n];
    if (!output.is_skipped()) summed[n] = lacking_axes(output.tensor().shape(), call.shape);
  }
  Destinations left;
  std::ranges::copy(call.outputs, left.begin());
  const auto run_group = [&](const Formula& formula, AxisMask along) {
    Destinations group;
    bool any = false;
    for (std::size_t n = 0; n < count; ++n) {
      if (summed[n] != along || left[n].is_skipped()) continue;
      std::swap(group[n], left[n]);
      any = true;
    }
    if (any) backend.formula({formula, call.inputs, {group.data(), count}, call.shape, along});
  };
  for (std::size_t n = 0; n < count; ++n) {
    if (summed[n] != 0) run_group(call.formula.summed(), summed[n]);
  }
  // Last, since only an output of the full shape can be overwriting an input.
  run_group(call.formula, 0);
}

/// A formula with rows has used up its one reduction, so further sums go through a temporary.
void run_with_rows(Backend& backend, const FormulaCall& call) {
  const AxisMask row_axes = call.along & lacking_axes({}, call.shape);
  unsigned varying = 0;
  for (std::size_t n = 0; n < call.inputs.size(); ++n) {
    const Tensor* input = call.inputs[n].tensor();
    if (input != nullptr && (row_axes & ~lacking_axes(input->shape(), call.shape)) != 0) {
      varying |= 1U << n;
    }
  }

  const std::size_t count = call.outputs.size();
  Destinations outputs;
  std::array<std::optional<Tensor>, max_operands> terms;
  for (std::size_t n = 0; n < count; ++n) {
    outputs[n] = call.outputs[n];
    if (outputs[n].is_skipped()) continue;
    const Tensor& target = outputs[n].tensor();
    const AxisMask lacking = lacking_axes(target.shape(), call.shape);
    const bool per_row = (lacking & row_axes) == row_axes &&
                         !call.formula.varies_in_row(static_cast<int>(n), varying);
    const AxisMask collapsed = per_row ? row_axes : 0;
    if (lacking == collapsed) continue;
    const DType dtype = is_floating(target.dtype()) ? compute_dtype(target.dtype()) : DType::i64;
    outputs[n] = terms[n].emplace(backend.empty(collapse(call.shape, collapsed), dtype));
  }
  backend.formula({call.formula, call.inputs, {outputs.data(), count}, call.shape, call.along});
  for (std::size_t n = 0; n < count; ++n) {
    if (const auto& summed = terms[n]) copy(backend, *summed, call.outputs[n]);
  }
}

// Kept out of `run`, whose usual path would pay for its stack.
[[gnu::noinline]] void run_broadcast(Backend& backend, const Formula& formula, List<Operand> inputs,
                                     List<Destination> outputs, const RunOptions& options) {
  Shape space;
  const auto include = [&](const Shape& shape) {
    if (shape != space) space = broadcast_shapes(space, shape);
  };
  for (const Destination& output : outputs) {
    if (!output.is_skipped()) include(output.tensor().shape());
  }
  for (const Operand& input : inputs) {
    if (input.tensor() != nullptr) include(input.tensor()->shape());
  }
  const FormulaCall call{formula, inputs, outputs, space,
                         formula.has_rows() ? options.along.resolve(space) : 0};
  const auto is_whole = [&](const Destination& output) {
    return output.is_skipped() || output.tensor().shape() == space;
  };
  if (std::ranges::all_of(outputs, is_whole)) return backend.formula(call);
  formula.has_rows() ? run_with_rows(backend, call) : run_summing(backend, call);
}

}  // namespace

void run(Backend& backend, const Formula& formula, List<Operand> inputs, List<Destination> outputs,
         const RunOptions& options) {
  const ir::Program& program = formula.program();
  if (std::ssize(inputs) != program.input_count || outputs.size() != program.outputs.size()) {
    fail("the formula takes {} inputs and {} outputs, and was given {} and {}", program.input_count,
         program.outputs.size(), inputs.size(), outputs.size());
  }

  // Most often all tensors have one shape, and then nothing is broadcast or summed.
  const Shape* first = nullptr;
  bool alike = true;
  for (const Destination& output : outputs) {
    if (output.is_skipped()) continue;
    const Tensor& tensor = output.tensor();
    if (tensor.device() != backend.device())
      fail("a formula on {} cannot write to {}", backend.device(), tensor.device());
    detail::note_write(*detail::fields(tensor).storage.get());
    alike = alike && (first == nullptr || tensor.shape() == *first);
    first = &tensor.shape();
  }
  if (first == nullptr) return;
  for (const Operand& input : inputs) {
    const Tensor* tensor = input.tensor();
    if (tensor == nullptr) continue;
    if (tensor->has_data() && tensor->device() != backend.device())
      fail("a formula on {} cannot read from {}", backend.device(), tensor->device());
    alike = alike && (tensor->rank() == 0 || tensor->shape() == *first);
  }
  if (!alike) return run_broadcast(backend, formula, inputs, outputs, options);
  backend.formula(
      {formula, inputs, outputs, *first, formula.has_rows() ? options.along.resolve(*first) : 0});
}

void copy(Backend& backend, const Operand& source, Destination target) {
  static const Formula identity = [](Value x) { return x; };
  run(backend, identity, {source}, {target});
}

Tensor packed(Backend& backend, const Tensor& x, DType dtype) {
  if (x.dtype() == dtype && x.is_contiguous()) return x;
  Tensor result = backend.empty(x.shape(), dtype);
  copy(backend, x, result);
  return result;
}

Tensor reshaped(Backend& backend, const Tensor& x, const Shape& shape) {
  if (std::optional<Tensor> result = view::try_reshape(x, shape)) return *std::move(result);
  return view::reshape(packed(backend, x, x.dtype()), shape);
}

}  // namespace spool
