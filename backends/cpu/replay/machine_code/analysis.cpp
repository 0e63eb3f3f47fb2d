#include "spool/backends/cpu/replay/machine_code/analysis.h"

#include <algorithm>
#include <cmath>

#include "spool/core/formula/cost.h"
#include "spool/core/plan/hazards.h"

namespace spool::detail::cpu {
namespace {

/// Smaller integers are exact in f32, and still compare rightly with one that was rounded.
constexpr double exact_integers = 0x1p24;

bool has_code(ir::Op op) { return op != ir::Op::quotient && op != ir::Op::remainder; }

bool can_move(const Access& access) {
  if (access.geometry == nullptr) return true;
  const DType dtype = access.dtype();
  if (dtype == DType::f32 || is_half(dtype)) return true;
  if (dtype == DType::boolean) return access.request != Request::add;
  return access.request == Request::skip &&
         (dtype == DType::u8 || dtype == DType::i32 || dtype == DType::i64);
}

/// A coarse bound on a number's size, so that a counter seldom outgrows its plan.
double size_class_of(const Access& number, const Access& /*none*/) {
  const double size = std::abs(number.number->real());
  for (const double bound : {0x1p8, 0x1p16, 0x1p23}) {
    if (size <= bound) return bound;
  }
  return exact_integers;
}

/// Machine code holds integers in f32. This bounds the size of each, to see that none is rounded.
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
      const Access* source = source_of(call, instruction);
      bound = source != nullptr && analysis.facts[value].uses > 0
                  ? ask(*source, {}, size_class_of)
                  : std::abs(instruction.constant.real());
    } else if (op == Op::input) {
      bound = call.inputs[instruction.number].dtype() == DType::u8 ? 255 : exact_integers;
    } else {
      bound = exact_integers;
      if (op == Op::index_in_row) bound = row_size;
      if (op == Op::add || op == Op::sub) bound = of(0) + of(1);
      if (op == Op::maximum || op == Op::minimum) bound = std::max(of(0), of(1));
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

/// The call's numbers and its row size are built in as constants. A `require` shows no value, since
/// the interpreter words the error.
Schedule schedule_for(const Call& call, const Loops& loops) {
  ir::Program source = call.map().formula->program();
  for (ir::Instruction& instruction : source.code) {
    if (instruction.op == ir::Op::row_size)
      instruction = {.op = ir::Op::constant, .constant = loops.row_size()};
    if (instruction.op == ir::Op::input && call.inputs[instruction.number].number != nullptr)
      instruction = {.op = ir::Op::constant,
                     .number = instruction.number + 1,
                     .constant = *call.inputs[instruction.number].number};
    if (instruction.op == ir::Op::require) instruction.arguments[1] = -1;
  }
  std::vector<DType> dtypes(call.inputs.size() + call.outputs.size());
  for (std::size_t n = 0; n < dtypes.size(); ++n)
    dtypes[n] = call.operand(n).number != nullptr ? DType::f32 : call.operand(n).dtype();
  std::vector<Cadence> cadences(dtypes.size() + 1);
  for (int cursor = 0; cursor < std::ssize(cadences); ++cursor)
    cadences[cursor] = loops.cadence_of(cursor);
  return {with_kinds(source, dtypes), cadences};
}

}  // namespace

const Access* source_of(const Call& call, const ir::Instruction& constant) {
  return constant.number > 0 ? &call.inputs[constant.number - 1] : nullptr;
}

Analysis::Analysis(const Call& call, const Loops& loops)
    : Schedule(schedule_for(call, loops)), handovers(facts.size()) {
  place_stores(call);
  find_shared_values();
  is_supported = can_compute(call, loops);

  for (int stage = 0; stage <= last_stage; ++stage) {
    std::vector<bool> seen(facts.size());
    for (const int reduction : reductions(stage)) need(argument(reduction, 0), stage, seen);
    for (const Store& store : stores) {
      if (store.stage == stage) need(store.value, stage, seen);
    }
    for (const int check : checks(per_element, stage)) need(check, stage, seen);
  }
}

void Analysis::place_stores(const Call& call) {
  for (const Output& output : outputs) {
    const Access& access = call.operand(output.cursor);
    bool is_late = false;
    for (int other = 0; other < index_cursor(); ++other)
      is_late = is_late || (other != output.cursor && may_overlap(access, call.operand(other)));
    int stage = is_late ? last_stage : facts[output.value].stage;
    if (output.cadence == per_row) stage = last_stage + 1;
    stores.push_back({output, stage, access.request == Request::add, is_late});
  }
}

void Analysis::find_shared_values() {
  for (const Output& output : outputs) handovers[output.value].is_shared = true;
  for (int user = 0; user < value_count(); ++user) {
    if (facts[user].uses == 0) continue;
    const auto share_arguments_of = [&](int value) {
      for (const int source : program.code[value].arguments) {
        if (source >= 0 && (facts[source].cadence != facts[user].cadence ||
                            facts[source].stage != facts[user].stage))
          handovers[source].is_shared = true;
      }
    };
    share_arguments_of(user);
    if (const int product = absorbed_by(user); product >= 0) share_arguments_of(product);
  }
}

// A cheap value is computed again in each stage that needs it, and a costly one is kept.
void Analysis::need(int value, int stage, std::vector<bool>& seen) {
  if (value < 0 || seen[value] || facts[value].cadence != per_element) return;
  seen[value] = true;
  Handover& own = handovers[value];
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
  // If a kernel fails, the interpreter runs the call again to say why. So a kernel that may fail
  // must change nothing that it reads.
  const auto is_plain = [&](const Store& store) {
    return facts[store.value].cadence <= store.cadence &&
           !(call.may_fail && (store.adds || store.is_late));
  };
  return std::ranges::all_of(call.inputs, can_move) &&
         std::ranges::all_of(call.outputs, can_move) && std::ranges::all_of(stores, is_plain) &&
         has_exact_integers(*this, call, static_cast<double>(loops.row_size()));
}

// A fused multiplication rounds differently, so the program alone decides. Cadences must not, since
// they change where a call is cut.
int Analysis::absorbed_by(int user) const {
  const auto is_free_product = [&](int side) {
    return op_of(argument(user, side)) == ir::Op::mul && can_be_absorbed(argument(user, side));
  };
  const ir::Op op = op_of(user);
  if ((op == ir::Op::add || op == ir::Op::sub) && is_free_product(1)) return argument(user, 1);
  if ((op == ir::Op::add || op == ir::Op::sum) && is_free_product(0)) return argument(user, 0);
  return -1;
}

std::optional<double> Analysis::fixed_value(const Call& call, int value) const {
  const ir::Instruction& instruction = program.code[value];
  if (instruction.op == ir::Op::cast && instruction.kind == ir::Kind::real)
    return fixed_value(call, argument(value, 0));
  if (instruction.op == ir::Op::sub) {
    const std::optional<double> a = fixed_value(call, argument(value, 0));
    const std::optional<double> b = a ? fixed_value(call, argument(value, 1)) : std::nullopt;
    if (a && b) return static_cast<float>(*a - *b);
  }
  if (instruction.op != ir::Op::constant) return std::nullopt;
  const Access* source = source_of(call, instruction);
  if (source != nullptr && source->variable != nullptr) return std::nullopt;
  return static_cast<float>(instruction.constant.real());
}

}  // namespace spool::detail::cpu
