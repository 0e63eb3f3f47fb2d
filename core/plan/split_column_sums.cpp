// A batch norm over channels-last images sums rows that lie interleaved, as the columns of a matrix
// do, and some of its sums wait for others. Such a formula cannot be cut into grains. So each stage
// becomes a plain sum, which can, and a small formula finishes the results.

#include <algorithm>

#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

constexpr std::int64_t fewest_summed_elements = 1 << 16;
constexpr std::int64_t shortest_column = 256;

bool has_long_columns(const Call& call) {
  const Shape& shape = *call.map().shape;
  const std::int64_t rows = collapse(shape, call.map().along).count();
  if (shape.count() < std::max(fewest_summed_elements, rows * shortest_column)) return false;
  return std::ranges::any_of(call.inputs, [&](const Access& x) {
    for (int axis = 0; x.has_data() && x.shape() == shape && axis < shape.rank(); ++axis) {
      if (x.strides()[axis] == 1) return !has_axis(call.map().along, axis);
    }
    return false;
  });
}

/// Whether all its reductions are sums of reals, and all its outputs have a number for each row.
bool gives_only_functions_of_sums(const Call& call) {
  const Formula& formula = *call.map().formula;
  const Shape rows = collapse(*call.map().shape, call.map().along);
  const auto is_of_rows = [&](const Access& x) { return x.has_data() && x.shape() == rows; };
  if (!formula.has_rows() || formula.terms() != nullptr || formula.has_index() || call.may_fail ||
      !std::ranges::all_of(call.outputs, is_of_rows))
    return false;
  std::vector<DType> dtypes(call.inputs.size() + call.outputs.size());
  for (std::size_t n = 0; n < dtypes.size(); ++n) {
    const Access& x = call.operand(n);
    dtypes[n] = x.number != nullptr ? DType::i64 : x.dtype();  // a number may be whole
  }
  return std::ranges::all_of(with_kinds(formula.program(), dtypes).code, [](const auto& step) {
    return !is_reduction(step.op) || (step.op == ir::Op::sum && step.kind == ir::Kind::real);
  });
}

/// Empty if they would have too many operands.
std::vector<Call> calls_for_stages(Plan& plan, const Call& whole) {
  const operation::Map& map = whole.map();
  const Shape rows = collapse(*map.shape, map.along);
  ir::Program program = map.formula->program();
  const auto sums = std::ranges::count(program.code, ir::Op::sum, &ir::Instruction::op);
  if (program.input_count + sums + std::max(sums, std::ssize(whole.outputs)) > max_operands)
    return {};

  // Each sum becomes an input, which the call of its stage writes.
  struct Stage {
    std::vector<int> terms;
    std::vector<Access> totals;
  };
  std::vector<Stage> stages;
  std::vector<Access> inputs = whole.inputs;
  std::vector<std::size_t> first_stages;  // in which each value is known
  for (ir::Instruction& instruction : program.code) {
    std::size_t& stage = first_stages.emplace_back();
    for (const int source : instruction.arguments)
      stage = source < 0 ? stage : std::max(stage, first_stages[source]);
    if (instruction.op == ir::Op::row_size)
      instruction = {.op = ir::Op::constant, .constant = map.shape->count() / rows.count()};
    if (instruction.op != ir::Op::sum) continue;
    const Access total = plan.add_temporary(is_in_doubles(whole) ? DType::f64 : DType::f32, rows);
    if (stage == stages.size()) stages.emplace_back();
    stages[stage].terms.push_back(instruction.arguments[0]);
    stages[stage++].totals.push_back(total);
    inputs.push_back(total.as_input());
    instruction = {.op = ir::Op::input, .number = program.input_count++};
  }

  std::vector<Call> calls;
  const Formula& finish = *plan.formula(program);
  for (const Stage& stage : stages) {
    program.outputs = stage.terms;
    calls.push_back(plan.formula_call(plan.formula(program)->summed(), *map.shape, map.along,
                                      inputs, stage.totals));
  }
  calls.push_back(plan.formula_call(finish, rows, 0, inputs, whole.outputs));
  for (Call& call : calls) {
    call.layer = whole.layer;
    call.moment = whole.moment;
    call.map().is_update = map.is_update;
  }
  return calls;
}

}  // namespace

void split_column_sums(Plan& plan) {
  std::unordered_map<std::size_t, std::vector<Call>> replacements;
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    if (!call.is_map() || !has_long_columns(call) || !gives_only_functions_of_sums(call)) continue;
    if (std::vector<Call> calls = calls_for_stages(plan, call); !calls.empty())
      replacements[place] = std::move(calls);
  }
  if (replacements.empty()) return;
  plan.replace(std::move(replacements));
  drop_dead_calls(plan);  // each call has all the inputs, and reads only some
}

}  // namespace spool::detail
