#include "spool/core/plan/fused_formula.h"

#include <algorithm>

#include "spool/core/formula/program_builder.h"
#include "spool/core/plan/hazards.h"

namespace spool::detail {
namespace {

/// Beyond this a kernel runs out of registers, and compiles slowly on a device.
constexpr std::size_t most_instructions = 160;
constexpr std::size_t crowded_inputs = 6;

}  // namespace

FusedFormula FusedFormula::rounding(Catalog& catalog) {
  FusedFormula formula;
  formula.catalog_ = &catalog;
  return formula;
}

int FusedFormula::add(const ir::Instruction& instruction) {
  const ProgramBuilder builder(program_);
  return ProgramBuilder::instruction_of(ProgramBuilder::append(instruction));
}

int FusedFormula::input_for(const Access& access) {
  // Joining two equal numbers ties the plan to their being equal, so it waits until space is short.
  const bool may_join = access.number == nullptr || call_.inputs.size() >= crowded_inputs;
  const auto found = std::ranges::find_if(
      call_.inputs, [&](const Access& input) { return may_join && is_same(input, access); });
  const auto number = static_cast<int>(found - call_.inputs.begin());
  if (found == call_.inputs.end()) call_.inputs.push_back(access.as_input());
  return number;
}

// `round_like` names its dtype by an input, which needs no data.
std::optional<int> FusedFormula::rounded(int value, DType dtype) {
  if (catalog_ == nullptr || !is_floating(dtype)) return std::nullopt;
  return add({.op = ir::Op::round_like,
              .arguments = {value, -1, -1},
              .number = input_for({catalog_->geometry(dtype, {}, {})})});
}

std::optional<int> FusedFormula::load(const Access& access) {
  for (std::size_t n = 0; n < call_.outputs.size(); ++n) {
    if (!may_overlap(access, call_.outputs[n])) continue;
    const DType dtype = access.dtype();
    const bool is_exact = dtype == (is_in_doubles_ ? DType::f64 : DType::f32) ||
                          dtype == DType::i64 || dtype == DType::boolean;
    if ((!is_exact && catalog_ == nullptr) || !is_same(access, call_.outputs[n]))
      return std::nullopt;
    return is_exact ? program_.outputs[n] : rounded(program_.outputs[n], dtype);
  }
  return add({.op = ir::Op::input, .number = input_for(access)});
}

bool FusedFormula::store(const Access& output, int value) {
  const ir::Kind kind = ir::kind_of(output.dtype());
  value = add({.op = ir::Op::cast, .arguments = {value, -1, -1}, .kind = kind});
  if (output.request == Request::add) {
    const std::optional<int> old = load(output);
    if (!old || kind == ir::Kind::boolean) return false;
    value = add({.op = ir::Op::add, .arguments = {value, *old, -1}});
  }
  const auto is_in_the_way = [&](const Access& other) {
    return !is_same(output, other) && may_overlap(output, other);
  };
  if (std::ranges::any_of(call_.inputs, is_in_the_way) ||
      std::ranges::any_of(call_.outputs, is_in_the_way))
    return false;
  for (std::size_t n = 0; n < call_.outputs.size(); ++n) {
    if (!is_same(output, call_.outputs[n])) continue;
    program_.outputs[n] = value;
    return true;
  }
  call_.outputs.emplace_back(output).request = Request::write;
  program_.outputs.push_back(value);
  return true;
}

bool FusedFormula::append(const Call& call) {
  if (call_.outputs.empty()) {
    call_ = call;
    call_.inputs.clear();
    call_.outputs.clear();
    is_in_doubles_ = is_in_doubles(call);
  }
  if (is_in_doubles_ != is_in_doubles(call)) return false;
  if (call.may_fail || call_.layer.empty()) call_.layer = call.layer;
  if (call.may_fail) call_.moment = call.moment;
  call_.may_fail = call_.may_fail || call.may_fail;
  call_.map().along |= call.map().along;

  const ir::Program& source = call.map().formula->program();
  std::vector<int> renamed;
  renamed.reserve(source.code.size());
  for (ir::Instruction instruction : source.code) {
    for (int& argument : instruction.arguments) argument = argument < 0 ? -1 : renamed[argument];
    if (instruction.op == ir::Op::input || instruction.op == ir::Op::round_like) {
      const Access& input = call.inputs[instruction.number];
      if (instruction.op == ir::Op::round_like && input.geometry == nullptr) return false;
      const std::optional<int> value = instruction.op == ir::Op::input
                                           ? load(input)
                                           : rounded(instruction.arguments[0], input.dtype());
      if (!value) return false;
      renamed.push_back(*value);
      continue;
    }
    if (instruction.op == ir::Op::require)
      instruction.number += static_cast<int>(program_.messages.size());
    renamed.push_back(add(instruction));
  }
  program_.messages.insert(program_.messages.end(), source.messages.begin(), source.messages.end());
  for (const Access& input : call.inputs) {
    if (!input.has_data() && input.number == nullptr)
      input_for(input);  // its dtype may set the precision
  }
  for (std::size_t n = 0; n < call.outputs.size(); ++n) {
    if (!store(call.outputs[n], renamed[source.outputs[n]])) return false;
  }
  return call_.inputs.size() + call_.outputs.size() <= max_operands &&
         program_.code.size() <= most_instructions;
}

Call FusedFormula::finish(Plan& plan) && {
  program_.input_count = static_cast<int>(call_.inputs.size());
  call_.map().formula = plan.formula(program_);
  return std::move(call_);
}

}  // namespace spool::detail
