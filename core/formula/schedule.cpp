#include "spool/core/formula/schedule.h"

#include <algorithm>

namespace spool::detail {
namespace {

/// A value changes as often as the most changeable of its arguments, and waits for the latest.
void find_cadences_and_stages(Schedule& schedule, std::span<const Cadence> cursor_cadences) {
  for (const ir::Instruction& instruction : schedule.program.code) {
    Schedule::Facts own;
    for (const int source : instruction.arguments) {
      if (source < 0) continue;
      own.cadence = std::max(own.cadence, schedule.facts[source].cadence);
      own.stage = std::max(own.stage, schedule.facts[source].stage);
    }
    if (instruction.op == ir::Op::input) own.cadence = cursor_cadences[instruction.number];
    if (instruction.op == ir::Op::index_in_row)
      own.cadence = cursor_cadences[schedule.index_cursor()];
    // The error of an unmet `require` names a row, so it is checked at least once for each.
    if (instruction.op == ir::Op::require) own.cadence = std::max(own.cadence, Cadence::per_row);
    if (is_reduction(instruction.op)) own = {Cadence::per_row, own.stage + 1};
    schedule.facts.push_back(own);
  }
}

/// Has the users of a mark use the marked value.
void skip_rounding_marks(Schedule& schedule) {
  std::vector<ir::Instruction>& code = schedule.program.code;
  const auto skip = [&](int& value) {
    if (value < 0 || !is_rounding_mark(code[value])) return;
    value = code[value].arguments[0];
    schedule.facts[value].is_rounded = true;
  };
  for (ir::Instruction& instruction : code) std::ranges::for_each(instruction.arguments, skip);
  std::ranges::for_each(schedule.program.outputs, skip);
}

/// Outputs and checks are needed, and so is whatever a needed value is computed from.
void count_uses(Schedule& schedule) {
  for (const Schedule::Output& output : schedule.outputs) ++schedule.facts[output.value].uses;
  for (int value = schedule.value_count() - 1; value >= 0; --value) {
    if (schedule.op_of(value) == ir::Op::require) ++schedule.facts[value].uses;
    if (schedule.facts[value].uses == 0) continue;
    for (const int source : schedule.program.code[value].arguments) {
      if (source >= 0) ++schedule.facts[source].uses;
    }
  }
}

int find_last_stage(const Schedule& schedule) {
  int last = 0;
  for (int value = 0; value < schedule.value_count(); ++value) {
    const Schedule::Facts& own = schedule.facts[value];
    if (own.uses == 0) continue;
    if (is_reduction(schedule.op_of(value))) last = std::max(last, own.stage - 1);
    if (own.cadence == Cadence::per_element) last = std::max(last, own.stage);
  }
  for (const Schedule::Output& output : schedule.outputs_at(Cadence::per_element))
    last = std::max(last, schedule.facts[output.value].stage);
  return last;
}

}  // namespace

Schedule::Schedule(ir::Program typed, std::span<const Cadence> cursor_cadences)
    : program(std::move(typed)) {
  find_cadences_and_stages(*this, cursor_cadences);
  skip_rounding_marks(*this);
  for (int cursor = program.input_count; cursor < index_cursor(); ++cursor) {
    const int value = program.outputs[cursor - program.input_count];
    if (value != skipped)
      outputs.push_back({cursor, value, std::max(cursor_cadences[cursor], Cadence::per_row)});
  }
  count_uses(*this);
  last_stage = find_last_stage(*this);
}

std::vector<int> Schedule::reductions(int stage) const {
  return values_where(
      [&](int value) { return is_reduction(op_of(value)) && facts[value].stage == stage + 1; });
}

std::vector<int> Schedule::checks(Cadence cadence, int stage) const {
  return values_where([&](int value) {
    return op_of(value) == ir::Op::require && facts[value].cadence == cadence &&
           facts[value].stage == stage;
  });
}

std::vector<Schedule::Output> Schedule::outputs_at(Cadence cadence) const {
  std::vector<Output> found = outputs;
  std::erase_if(found, [&](const Output& output) { return output.cadence != cadence; });
  return found;
}

}  // namespace spool::detail
