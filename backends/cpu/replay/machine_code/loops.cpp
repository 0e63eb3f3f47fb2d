#include "spool/backends/cpu/replay/machine_code/loops.h"

#include <algorithm>
#include <limits>

#include "spool/backends/cpu/replay/machine_code/vector_code.h"

namespace spool::detail::cpu {
namespace {

detail::Layout layout_of(const Call& call) {
  std::array<Tensor, max_operands> tensors;
  std::array<Operand, max_operands> inputs;
  std::array<Destination, max_operands> outputs;
  const StorageRef some_storage(new Storage);
  for (std::size_t n = 0; n < call.inputs.size() + call.outputs.size(); ++n) {
    const Access& access = call.operand(n);
    if (!access.has_data()) continue;
    describe(tensors[n], access.shape(), access.strides(), access.dtype());
    fields(tensors[n]).storage = some_storage;
    if (n < call.inputs.size()) {
      inputs[n] = tensors[n];
    } else {
      outputs[n - call.inputs.size()] = tensors[n];
    }
  }
  return detail::Layout({*call.map().formula,
                         {inputs.data(), call.inputs.size()},
                         {outputs.data(), call.outputs.size()},
                         *call.map().shape,
                         call.map().along});
}

/// Roughly, in instructions for each element, if `axis` fills the lanes.
double cost_with_lanes(const Call& call, const Axis& axis, double each_row) {
  auto each_vector =
      static_cast<double>(work_of(call)) / static_cast<double>(call.map().shape->count());
  for (std::size_t n = 0; n < call.inputs.size() + call.outputs.size(); ++n) {
    if (axis.strides[n] != 0 && axis.strides[n] != 1)
      each_vector += 2 * static_cast<double>(std::min<std::int64_t>(axis.size, vector_lanes));
  }
  const std::int64_t vectors = (axis.size + vector_lanes - 1) / vector_lanes;
  return (each_vector * static_cast<double>(vectors) + each_row) / static_cast<double>(axis.size);
}

}  // namespace

Loops::Loops(const Call& call) {
  const detail::Layout layout = layout_of(call);
  const bool has_rows = call.map().formula->has_rows();
  std::vector<Axis>& first = has_rows ? along : across;
  first.assign(layout.along.axes.begin(), layout.along.axes.begin() + layout.along.rank);
  across.insert(across.end(), layout.across.axes.begin(),
                layout.across.axes.begin() + layout.across.rank);

  // Adding up a vector's lanes is the price of a row that runs along them.
  double each_row = 2;
  for (const ir::Instruction& instruction : call.map().formula->program().code)
    each_row += is_reduction(instruction.op) ? 8 : 0;
  double least = std::numeric_limits<double>::infinity();
  std::vector<Axis>* nest = &across;
  std::size_t place = 0;
  for (std::vector<Axis>* axes : {&along, &across}) {
    for (std::size_t n = 0; n < axes->size(); ++n) {
      const double cost =
          cost_with_lanes(call, (*axes)[n], has_rows && axes == &across ? 0 : each_row);
      if (cost >= least) continue;
      least = cost;
      nest = axes;
      place = n;
    }
  }
  lanes = (*nest)[place];
  nest->erase(nest->begin() + static_cast<std::ptrdiff_t>(place));
  rows_are_lanes = has_rows && nest == &across;

  for (std::size_t n = 0; n < call.inputs.size() + call.outputs.size(); ++n) {
    if (!call.operand(n).has_data()) continue;
    const std::int64_t bytes = size_of(call.operand(n).dtype());
    lanes.strides[n] *= bytes;
    for (Axis& axis : along) axis.strides[n] *= bytes;
    for (Axis& axis : across) axis.strides[n] *= bytes;
  }
}

Cadence Loops::cadence_of(int cursor) const {
  const auto moves = [&](const Axis& axis) { return axis.strides[cursor] != 0; };
  if (std::ranges::any_of(along, moves) || (!rows_are_lanes && moves(lanes))) return per_element;
  return std::ranges::any_of(across, moves) || moves(lanes) ? per_row : uniform;
}

std::int64_t Loops::row_size() const {
  std::int64_t size = rows_are_lanes ? 1 : lanes.size;
  for (const Axis& axis : along) size *= axis.size;
  return size;
}

}  // namespace spool::detail::cpu
