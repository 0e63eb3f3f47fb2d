#pragma once

// What every backend must decide before it compiles a formula for a call: which values are needed,
// how often each changes, and when each can be computed.

#include <span>
#include <vector>

#include "spool/core/formula/program.h"

namespace spool::detail {

// The names have a namespace of their own, since `uniform` is also a function.
namespace cadences {
/// How often a value changes. It is computed only that often.
enum Cadence : std::uint8_t { uniform, per_row, per_element };
}  // namespace cadences
using cadences::Cadence;

/// The maximum of a value and itself costs nothing, and keeps the value out of a fused
/// multiply-add, so that it is rounded by itself.
inline bool is_rounding_mark(const ir::Instruction& instruction) {
  return instruction.op == ir::Op::maximum && instruction.arguments[0] == instruction.arguments[1];
}

/// A stage is one walk over the elements of a row. A reduction's result is known only when its
/// stage has ended, so softmax has three: for the maximum, for the sum, and for the quotients.
///
/// Values are the numbers of instructions. Cursors number the inputs, then the outputs, and then
/// `index_in_row`.
struct Schedule {
  /// In `Program::outputs`, it marks one that the call does not want.
  static constexpr int skipped = -1;

  struct Facts {
    Cadence cadence = Cadence::uniform;
    int stage = 0;            ///< the first in which the value can be computed
    int uses = 0;             ///< 0 for dead code
    bool is_rounded = false;  ///< it was marked by `is_rounding_mark`
  };
  struct Output {
    int cursor;
    int value;
    Cadence cadence;
  };

  /// `typed` comes from `with_kinds`, and there is a cadence for each cursor.
  Schedule(ir::Program typed, std::span<const Cadence> cursor_cadences);

  int value_count() const { return static_cast<int>(facts.size()); }
  int index_cursor() const {
    return program.input_count + static_cast<int>(program.outputs.size());
  }
  ir::Op op_of(int value) const { return program.code[value].op; }
  ir::Kind kind_of(int value) const { return program.code[value].kind; }
  int argument(int value, int n) const { return program.code[value].arguments[n]; }
  /// Whether the step that uses `value` may compute it too, as a sum does a product in one
  /// rounding.
  bool can_be_absorbed(int value) const {
    return facts[value].uses == 1 && !facts[value].is_rounded;
  }

  /// The values that are needed and satisfy `wanted`, in order.
  template <class Predicate>
  std::vector<int> values_where(const Predicate& wanted) const {
    std::vector<int> values;
    for (int value = 0; value < value_count(); ++value) {
      if (facts[value].uses > 0 && wanted(value)) values.push_back(value);
    }
    return values;
  }
  /// The reductions that take in their terms during `stage`.
  std::vector<int> reductions(int stage) const;
  /// The `require`s at `cadence` that can first be checked in `stage`.
  std::vector<int> checks(Cadence cadence, int stage) const;
  std::vector<Output> outputs_at(Cadence cadence) const;

  ir::Program program;
  std::vector<Facts> facts;     ///< of each value
  std::vector<Output> outputs;  ///< without the skipped ones
  int last_stage = 0;           ///< the last that has anything to do for each element
};

}  // namespace spool::detail
