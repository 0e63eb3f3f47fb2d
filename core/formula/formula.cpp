#include "spool/core/formula/formula.h"

#include "spool/core/formula/derivative.h"
#include "spool/core/formula/program_builder.h"

namespace spool {
namespace {

using detail::ProgramBuilder;
using ir::Op;

/// Stands for `index_in_row` in a set of inputs.
constexpr unsigned index_bit = 1U << max_operands;

std::atomic<std::int64_t> formula_count = 0;

ir::Program with_summed_outputs(ir::Program program) {
  for (int& output : program.outputs) {
    program.code.push_back({.op = Op::sum, .arguments = {output, -1, -1}});
    output = static_cast<int>(program.code.size()) - 1;
  }
  return program;
}

}  // namespace

ir::Program Formula::build(int input_count, const void* function, Body body) {
  ir::Program program;
  program.input_count = input_count;
  const ProgramBuilder builder(program);
  Values inputs;
  for (int n = 0; n < input_count; ++n)
    inputs.push_back(ProgramBuilder::append({.op = Op::input, .number = n}));
  for (const Value output : body(function, inputs)) {
    program.outputs.push_back(ProgramBuilder::instruction_of(output));
  }
  if (program.outputs.empty() || input_count + std::ssize(program.outputs) > max_operands) {
    fail("a formula needs an output, and at most {} inputs and outputs together", max_operands);
  }
  return program;
}

Formula::Formula(ir::Program&& program)
    : program_(std::move(program)), serial_(++formula_count), hash_(detail::hash_of(program_)) {
  std::vector<InputSets> sets;
  for (const ir::Instruction& instruction : program_.code) {
    const Op op = instruction.op;
    InputSets inputs;
    if (op == Op::input) inputs.all = inputs.direct = 1U << instruction.number;
    if (op == Op::index_in_row) inputs.direct = index_bit;
    for (const int argument : instruction.arguments) {
      if (argument < 0) continue;
      inputs.all |= sets[argument].all;
      if (!is_reduction(op)) inputs.direct |= sets[argument].direct;
    }
    sets.push_back(inputs);
    has_index_ = has_index_ || op == Op::index_in_row;
    has_rows_ = has_rows_ || has_index_ || is_reduction(op) || op == Op::row_size;
  }
  for (const int output : program_.outputs) inputs_.push_back(sets[output]);
  if (has_rows_) return;
  summed_ = detail::formula_of(with_summed_outputs(program_));
  summed_->terms_ = this;
}

std::unique_ptr<Formula> detail::formula_of(ir::Program program) {
  return std::unique_ptr<Formula>(new Formula(std::move(program)));
}

Formula Formula::gradient_of(const Formula& value, int count) {
  const ir::Program& program = value.program();
  if (program.outputs.size() != 1 || count < 1 || count > program.input_count ||
      2 + program.input_count + count > max_operands) {
    fail("gradient_of needs a formula of one output, and at most {} operands in all", max_operands);
  }
  return Formula(detail::derivative_of(program, count));
}

bool Formula::varies_in_row(int output, unsigned varying_inputs) const {
  return (inputs_[output].direct & (varying_inputs | index_bit)) != 0;
}

}  // namespace spool
