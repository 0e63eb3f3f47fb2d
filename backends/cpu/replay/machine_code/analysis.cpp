#include "spool/backends/cpu/replay/machine_code/analysis.h"

#include <algorithm>
#include <cmath>

#include "spool/core/formula/cost.h"
#include "spool/core/replay/hazards.h"

namespace spool::detail::cpu {
namespace {

/// Smaller integers are exact in f32, and still compare rightly with one that was rounded.
constexpr double exact_integers = 0x1p24;

bool has_code(ir::Op op) {
  using enum ir::Op;
  constexpr std::array lacking = {quotient, remainder, pow, sin, cos, erf, erfc, round_like};
  return std::ranges::count(lacking, op) == 0;
}

bool can_move(const Access& access) {
  if (access.geometry == nullptr) return true;
  if (access.bytes().size() > 1 << 29) return false;  // offsets have 32 bits
  if (access.request == Request::skip)
    return !is_floating(access.dtype()) || access.dtype() == DType::f32;
  return access.dtype() == DType::f32 ||
         (access.dtype() == DType::boolean && access.request == Request::write);
}

/// A bound on the size of each integer. It says whether any is computed from an inexact one.
bool has_exact_integers(const Analysis& analysis, const Call& call, double row_size) {
  using ir::Op;
  std::vector<double> bounds;
  for (const ir::Instruction& instruction : analysis.program.code) {
    const int value = static_cast<int>(bounds.size());
    const auto of = [&](int n) { return bounds[analysis.argument(value, n)]; };
    const Op op = instruction.op;
    double bound = 0;
    if (op >= Op::less && op <= Op::not_equal) {
      if (analysis.facts[value].uses > 0 && std::min(of(0), of(1)) >= exact_integers) return false;
    } else if (instruction.kind != ir::Kind::integer || op == Op::require) {
      bound = 0;
    } else if (op == Op::constant) {
      bound = std::abs(instruction.constant.real());
    } else if (op == Op::input) {
      bound = call.inputs[instruction.number].dtype() == DType::u8 ? 255 : exact_integers;
    } else {
      bound = exact_integers;
      if (op == Op::index_in_row) bound = row_size;
      if (op == Op::add || op == Op::sub) bound = of(0) + of(1);
      if (op == Op::select) bound = std::max(of(1), of(2));
      if (op == Op::sum) bound = of(0) * row_size;
      if (op == Op::cast &&
          analysis.program.code[instruction.arguments[0]].kind == ir::Kind::boolean)
        bound = 1;
      if (analysis.facts[value].uses > 0 && bound >= exact_integers) return false;
    }
    bounds.push_back(bound);
  }
  return true;
}

}  // namespace

Analysis::Analysis(const Call& call, const Loops& loops) {
  read_program(call, loops);
  find_levels(call, loops);
  count_uses();
  is_supported = can_compute(call, loops);

  for (int stage = 0; stage <= last_stage; ++stage) {
    std::vector<bool> seen(facts.size());
    for (const int reduction : reductions(stage)) need(argument(reduction, 0), stage, seen);
    for (const Output& output : outputs) {
      if (output.stage == stage) need(output.value, stage, seen);
    }
    for (int value = 0; value < std::ssize(facts); ++value) {
      if (op_of(value) == ir::Op::require && facts[value].stage == stage) need(value, stage, seen);
    }
  }
}

void Analysis::read_program(const Call& call, const Loops& loops) {
  ir::Program source = call.formula->program();
  for (ir::Instruction& instruction : source.code) {
    if (instruction.op == ir::Op::row_size)
      instruction = {.op = ir::Op::constant, .constant = loops.row_size()};
    if (instruction.op == ir::Op::input && call.inputs[instruction.number].number != nullptr)
      instruction = {.op = ir::Op::constant, .constant = *call.inputs[instruction.number].number};
    if (instruction.op == ir::Op::require) instruction.arguments[1] = -1;
  }
  std::vector<DType> dtypes(call.inputs.size() + call.outputs.size());
  for (std::size_t n = 0; n < dtypes.size(); ++n)
    dtypes[n] = call.operand(n).number != nullptr ? DType::f32 : call.operand(n).dtype();
  program = with_kinds(source, std::span(dtypes).first(call.inputs.size()),
                       std::span(dtypes).subspan(call.inputs.size()));
}

void Analysis::find_levels(const Call& call, const Loops& loops) {
  const auto operands = static_cast<int>(call.inputs.size() + call.outputs.size());
  for (const ir::Instruction& instruction : program.code) {
    Facts next;
    for (const int source : instruction.arguments) {
      if (source < 0) continue;
      next.level = std::max(next.level, facts[source].level);
      next.stage = std::max(next.stage, facts[source].stage);
    }
    if (instruction.op == ir::Op::input) next.level = loops.level_of(instruction.number);
    if (instruction.op == ir::Op::index_in_row) next.level = loops.level_of(operands);
    if (is_reduction(instruction.op)) next = {per_row, next.stage + 1};
    next.uses = instruction.op == ir::Op::require ? 1 : 0;
    facts.push_back(next);
  }
  for (int cursor = program.input_count; cursor < operands; ++cursor) {
    const Access& access = call.operand(cursor);
    bool is_late = false;
    for (int other = 0; other < operands; ++other)
      is_late = is_late || (other != cursor && may_overlap(access, call.operand(other)));
    const int value = program.outputs[cursor - program.input_count];
    outputs.push_back({cursor, value, std::max(loops.level_of(cursor), per_row), facts[value].stage,
                       access.request == Request::add, is_late});
    ++facts[value].uses;
    facts[value].is_shared = true;
  }
}

void Analysis::count_uses() {
  for (int value = static_cast<int>(facts.size()); value-- > 0;) {
    const Facts& user = facts[value];
    if (user.uses == 0) continue;
    if (is_reduction(op_of(value))) last_stage = std::max(last_stage, user.stage - 1);
    if (user.level == per_element) last_stage = std::max(last_stage, user.stage);
    for (const int source : program.code[value].arguments) {
      if (source < 0) continue;
      Facts& used = facts[source];
      ++used.uses;
      used.is_shared = used.is_shared || used.level != user.level || used.stage != user.stage;
    }
  }
  for (const Output& output : outputs) {
    if (output.level == per_element) last_stage = std::max(last_stage, output.stage);
  }
  for (Output& output : outputs) {
    if (output.level == per_row) output.stage = last_stage + 1;
    if (output.level == per_element && output.is_late) output.stage = last_stage;
  }
}

// What is cheap is computed again in each stage that needs it.
void Analysis::need(int value, int stage, std::vector<bool>& seen) {
  if (value < 0 || seen[value] || facts[value].level != per_element) return;
  seen[value] = true;
  Facts& own = facts[value];
  if (own.first_stage >= 0 && cost_of(op_of(value)) > 1) {
    if (own.kept < 0) own.kept = kept_count++;
    return;
  }
  if (own.first_stage < 0) own.first_stage = stage;
  for (const int source : program.code[value].arguments) need(source, stage, seen);
}

bool Analysis::can_compute(const Call& call, const Loops& loops) const {
  for (int value = 0; value < std::ssize(facts); ++value) {
    const ir::Instruction& instruction = program.code[value];
    if (facts[value].uses == 0) continue;
    if (!has_code(instruction.op) ||
        (is_reduction(instruction.op) && instruction.kind == ir::Kind::boolean) ||
        (instruction.op == ir::Op::input && !call.inputs[instruction.number].has_data()))
      return false;
  }
  // A kernel that fails is run again by the interpreter, which says why, so it must change no
  // input.
  const auto is_plain = [&](const Output& output) {
    return facts[output.value].level <= output.level &&
           !(call.may_fail && (output.adds || output.is_late));
  };
  return std::ranges::all_of(call.inputs, can_move) &&
         std::ranges::all_of(call.outputs, can_move) && std::ranges::all_of(outputs, is_plain) &&
         has_exact_integers(*this, call, static_cast<double>(loops.row_size()));
}

bool Analysis::absorbs(int user, int value) const {
  const Facts& own = facts[value];
  const bool is_alongside = own.level == facts[user].level && own.stage == facts[user].stage;
  return op_of(value) == ir::Op::mul && own.uses == 1 &&
         (is_reduction(op_of(user)) ? own.level == per_element
                                    : is_alongside || own.level == per_element);
}

std::vector<int> Analysis::reductions(int stage) const {
  std::vector<int> found;
  for (int value = 0; value < std::ssize(facts); ++value) {
    if (is_reduction(op_of(value)) && facts[value].uses > 0 && facts[value].stage == stage + 1)
      found.push_back(value);
  }
  return found;
}

}  // namespace spool::detail::cpu
