#include "spool/backends/cpu/replay/machine_code/loops.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "spool/backends/cpu/range.h"
#include "spool/backends/cpu/replay/machine_code/vector_code.h"
#include "spool/core/formula/cost.h"

namespace spool::detail::cpu {
namespace {

detail::Layout layout_of(const Call& call, const Shape& shape) {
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
                         shape,
                         call.map().along});
}

/// Roughly, in instructions for each element, what a choice of lanes costs.
class LaneCosts {
 public:
  LaneCosts(const Call& call, int most_lanes)
      : operands_(call.inputs.size() + call.outputs.size()),
        most_lanes_(most_lanes),
        each_vector_(static_cast<double>(call.outputs.size())) {
    for (const ir::Instruction& instruction : call.map().formula->program().code) {
      each_vector_ += static_cast<double>(cost_of(instruction.op));
      each_row_ += is_reduction(instruction.op) ? 8 : 0;  // for adding up a vector's lanes
    }
  }

  /// If `axis` fills the lanes, where it either runs along a row or takes one row for each.
  double of(const Axis& axis, bool rows_are_lanes) const {
    const auto strides = std::span(axis.strides).first(operands_);
    return of(axis.size, std::ranges::count_if(strides, is_gathered), rows_are_lanes);
  }

  /// If rows are lanes, judged by one row alone. An operand with gaps in its row is taken to have
  /// the next rows there. Beside one, those without gaps are mostly the same for all rows.
  double guess_for_rows(std::span<const Axis> along) const {
    std::int64_t rows = most_lanes_;
    std::int64_t without_gaps = 0;
    bool has_gaps = false;
    for (std::size_t n = 0; n < operands_; ++n) {
      std::int64_t least = 0;
      for (const Axis& axis : along) {
        const std::int64_t stride = std::abs(axis.strides[n]);
        if (stride != 0 && (least == 0 || stride < least)) least = stride;
      }
      if (least > 1) rows = std::min(rows, least);
      has_gaps = has_gaps || least > 1;
      without_gaps += least == 1 ? 1 : 0;
    }
    return of(rows, has_gaps ? std::min<std::int64_t>(without_gaps, 1) : without_gaps, true);
  }

 private:
  static bool is_gathered(std::int64_t stride) { return stride != 0 && stride != 1; }

  double of(std::int64_t size, std::int64_t gathered, bool rows_are_lanes) const {
    const double whole = each_vector_ * static_cast<double>(divide_up(size, most_lanes_));
    return (whole + (rows_are_lanes ? 0 : each_row_)) / static_cast<double>(size) +
           2 * static_cast<double>(gathered);
  }

  std::size_t operands_;
  int most_lanes_;
  double each_vector_;
  double each_row_ = 2;
};

std::vector<Axis> axes_of(const Nest& nest) {
  return {nest.axes.begin(), nest.axes.begin() + nest.rank};
}

}  // namespace

// The order in which a row is summed follows from `along`, and from whether rows are lanes. So both
// are decided by one row alone, and come out the same however many rows a call has.
Loops::Loops(const Call& call, int most_lanes) {
  const Shape& shape = *call.map().shape;
  const detail::Layout layout = layout_of(call, shape);
  const bool has_rows = call.map().formula->has_rows();
  along = axes_of(layout.along);
  across = axes_of(layout.across);
  if (!has_rows) {
    across.insert(across.begin(), along.begin(), along.end());
    along.clear();
  } else if (std::popcount(call.map().along) > 1) {
    along = axes_of(layout_of(call, collapse(shape, ~call.map().along)).along);
  }

  const LaneCosts costs(call, most_lanes);
  const auto cheapest = [&](std::vector<Axis>& axes) {
    return std::ranges::min_element(
        axes, {}, [&](const Axis& axis) { return costs.of(axis, rows_are_lanes); });
  };
  rows_are_lanes = has_rows && costs.guess_for_rows(along) < costs.of(*cheapest(along), false);
  std::vector<Axis>& nest = has_rows && !rows_are_lanes ? along : across;
  const auto chosen = cheapest(nest);
  lanes = *chosen;
  nest.erase(chosen);
  width = lanes.size > narrow_lanes ? most_lanes : narrow_lanes;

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
