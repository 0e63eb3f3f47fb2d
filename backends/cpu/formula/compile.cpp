// From a formula to a recipe. Steps are emitted on demand, starting from the outputs in use, so
// dead code never appears.

#include "spool/backends/cpu/formula/compile.h"

#include <algorithm>
#include <map>

#include "spool/backends/cpu/formula/buffers.h"
#include "spool/core/formula/cost.h"

namespace spool::detail::cpu {
namespace {

using ir::Kind;
using ir::Op;

/// An output that is added to becomes an input too, and its value the sum of the two.
Schedule schedule_for(const ir::Program& source, const Signature& signature) {
  const int operands = source.input_count + static_cast<int>(source.outputs.size());
  std::array<DType, max_cursors> dtypes{};
  std::array<Cadence, max_cursors> cadences{};
  for (int cursor = 0; cursor <= operands; ++cursor) {
    dtypes[cursor] = signature.dtype(cursor);
    cadences[cursor] = signature.cadence(cursor);
  }
  ir::Program program = with_kinds(source, dtypes);

  for (int cursor = program.input_count; cursor < operands; ++cursor) {
    int& value = program.outputs[cursor - program.input_count];
    if (signature.request(cursor) == Request::skip) value = Schedule::skipped;
    if (signature.request(cursor) != Request::add) continue;
    const Kind kind = program.code[value].kind;
    const int old = static_cast<int>(program.code.size());
    program.code.push_back({.op = Op::input, .number = cursor, .kind = kind});
    program.code.push_back({.op = Op::add, .arguments = {value, old, -1}, .kind = kind});
    value = old + 1;
  }
  return {std::move(program), cadences};
}

class Compiler : private Schedule {
 public:
  Compiler(const Formula& formula, const Signature& signature)
      : Schedule(schedule_for(formula.program(), signature)),
        signature_(signature),
        recipe_(std::make_unique<Recipe>()) {}

  std::unique_ptr<Recipe> compile() {
    recipe_->stages.resize(last_stage + 1);
    for (int number = 0; number <= last_stage; ++number) emit_stage(number);
    emit_stores(per_element);
    row_steps_ = &recipe_->finish;
    emit_checks(per_row, last_stage + 1);
    emit_stores(per_row);

    for (int cursor = 0; cursor <= index_cursor(); ++cursor)
      recipe_->cursor_cadences[cursor] = signature_.cadence(cursor);
    recipe_->cursor_cadences[index_cursor() + 1] = per_element;
    assign_buffers(*recipe_, registers_);
    return std::move(recipe_);
  }

 private:
  bool adds(const Output& output) const {
    return signature_.request(output.cursor) == Request::add;
  }
  /// The output's value as the formula gives it, before the old contents are added.
  int term_of(const Output& output) const {
    return adds(output) ? argument(output.value, 0) : output.value;
  }

  void emit_stage(int number) {
    Stage& stage = recipe_->stages[number];
    row_steps_ = &stage.per_group;
    element_steps_ = &stage.per_tile;
    if (signature_.has(Signature::split_rows)) {
      std::erase_if(emitted_, [&](const auto& entry) {
        return registers_[entry.second].cadence == per_element;
      });
    }
    emit_checks(per_row, number);
    emit_checks(per_element, number);
    for (const int value : reductions(number)) emit_reduction(value, stage);
  }

  void emit_checks(Cadence cadence, int stage) {
    for (const int value : checks(cadence, stage)) {
      const Step step{.cadence = cadence,
                      .arguments = {full(argument(value, 0), cadence),
                                    operand(argument(value, 1), cadence), -1, -1},
                      .cursor = index_cursor() + 1,
                      .message = program.code[value].number};
      add_step(step, {.op = Op::require, .argument = kind_of(value)}, cadence);
    }
  }

  void emit_reduction(int value, Stage& stage) {
    const Op op = op_of(value);
    const Kind kind = kind_of(value);
    const int term = argument(value, 0);
    const bool is_dot = op == Op::sum && can_absorb(term, Op::mul, per_element);
    Step step{.cadence = per_row, .result = new_register(per_row, kind)};
    step.arguments[0] = kind == Kind::integer
                            ? full(term, per_element)
                            : operand(is_dot ? argument(term, 0) : term, per_element);
    if (is_dot) step.arguments[1] = operand(argument(term, 1), per_element);
    add_step(step, {is_dot ? Action::dot : Action::compute, op, kind, kind}, per_element);
    emitted_[{value, as_computed}] = step.result;

    step.arguments = {new_register(per_row, kind), step.result, -1, -1};
    const Op extreme = op == Op::max ? Op::maximum : Op::minimum;
    step.kernel =
        signature_.kernels().find({Action::compute, op == Op::sum ? Op::add : extreme, kind, kind});
    stage.reductions.push_back({step, bytes_of(kind)});
  }

  void emit_stores(Cadence cadence) {
    const std::vector<Output> stored = outputs_at(cadence);
    if (signature_.has(Signature::aliased)) {
      for (const Output& output : stored) secure(term_of(output));
    }
    for (const Output& output : stored) {
      const DType dtype = signature_.dtype(output.cursor);
      const Kind kind = kind_of(output.value);
      const int source = full(output.value, cadence);
      const bool streams =
          signature_.has(Signature::streaming) && cadence == per_element && !adds(output);

      // The step just before a store may as well write to the output itself.
      const bool is_native = kind != Kind::boolean && size_of(dtype) == bytes_of(kind);
      const auto shares_term = [&](const Output& other) {
        return term_of(other) == term_of(output);
      };
      const bool read_again =
          signature_.has(Signature::aliased) && std::ranges::count_if(stored, shares_term) > 1;
      if (cadence == per_element && is_native && !streams && !read_again &&
          !element_steps_->empty()) {
        Step& last = element_steps_->back();
        if (last.result == source && last.cursor < 0) last.cursor = output.cursor;
      }
      add_step({.cadence = cadence, .arguments = {source, -1, -1, -1}, .cursor = output.cursor},
               {streams ? Action::stream : Action::store, {}, kind, kind, dtype}, cadence);
    }
  }

  /// Computes a value now, into memory that no store can change.
  void secure(int value) {
    const int source = emit(value);
    if (op_of(value) != Op::input || facts[value].cadence == uniform) return;
    emitted_[{value, as_computed}] =
        add_value(facts[value].cadence, kind_of(value), {source, source, -1, -1},
                  {Action::compute, Op::maximum, kind_of(value), kind_of(value)});
  }

  /// Whether the step that uses `value` may compute it too.
  bool can_absorb(int value, Op op, Cadence cadence) const {
    return op_of(value) == op && kind_of(argument(value, 0)) == Kind::real &&
           can_be_absorbed(value) && facts[value].cadence == cadence &&
           !emitted_.contains({value, as_computed});
  }

  /// The action that computes `value`, and the values that it reads.
  std::pair<Action, std::array<int, 4>> choose(int value) const {
    const auto [a, b, c] = program.code[value].arguments;
    const Op op = op_of(value);
    const Cadence cadence = facts[value].cadence;
    if ((op == Op::add || op == Op::sub) && can_absorb(b, Op::mul, cadence)) {
      return {op == Op::add ? Action::mul_add : Action::neg_mul_add,
              {argument(b, 0), argument(b, 1), a, -1}};
    }
    if ((op == Op::add || op == Op::sub) && can_absorb(a, Op::mul, cadence)) {
      return {op == Op::add ? Action::mul_add : Action::mul_sub,
              {argument(a, 0), argument(a, 1), b, -1}};
    }
    if (op == Op::select && kind_of(value) == Kind::real &&
        (can_absorb(a, Op::less, cadence) || can_absorb(a, Op::equal, cadence))) {
      return {op_of(a) == Op::less ? Action::select_less : Action::select_equal,
              {argument(a, 0), argument(a, 1), b, c}};
    }
    return {op == Op::input ? Action::load : Action::compute, {a, b, c, -1}};
  }

  /// The register that holds `value` at its own cadence.
  int emit(int value) {
    if (const auto found = emitted_.find({value, as_computed}); found != emitted_.end())
      return found->second;
    const ir::Instruction& instruction = program.code[value];
    const Cadence cadence = facts[value].cadence;
    auto [action, arguments] = choose(value);
    KernelRequest request{action, instruction.op, instruction.kind, instruction.kind,
                          signature_.dtype(instruction.number)};
    for (int& source : arguments) {
      if (source < 0) continue;
      request.argument = kind_of(source);
      source = operand(source, cadence);
    }
    if (action == Action::load && signature_.request(instruction.number) == Request::skip) {
      fail("input {} of a formula has no data; in backward, `keep` must name what is read",
           instruction.number);
    }
    const int result = add_value(cadence, instruction.kind, arguments, request);
    Step& step = steps_at(cadence).back();
    step.constant = instruction.constant;
    if (action == Action::load) step.cursor = instruction.number;
    if (instruction.op == Op::index_in_row) step.cursor = index_cursor();
    return emitted_[{value, as_computed}] = result;
  }

  /// The same, for an element-wise step at `cadence`, which can read one vector over and over.
  int operand(int value, Cadence cadence) {
    const bool needs_spreading = facts[value].cadence == per_row && cadence == per_element;
    return needs_spreading ? spread(value, cadence, Action::spread) : emit(value);
  }

  /// The same, for a step that wants every element written out.
  int full(int value, Cadence cadence) {
    return facts[value].cadence < cadence ? spread(value, cadence, Action::spread_fully)
                                          : emit(value);
  }

  int spread(int value, Cadence cadence, Action action) {
    const std::pair key{value, 2 * cadence + (action == Action::spread ? 0 : 1)};
    if (const auto found = emitted_.find(key); found != emitted_.end()) return found->second;
    const int result = add_value(cadence, kind_of(value), {emit(value), -1, -1, -1},
                                 {action, {}, kind_of(value), kind_of(value)});
    registers_[result].may_be_one_vector = action == Action::spread;
    return emitted_[key] = result;
  }

  std::int64_t bytes_of(Kind kind) const {
    return kind == Kind::integer || signature_.has(Signature::doubles) ? 8 : 4;
  }

  int new_register(Cadence cadence, Kind kind) {
    registers_.push_back({cadence, bytes_of(kind)});
    return static_cast<int>(registers_.size()) - 1;
  }

  std::vector<Step>& steps_at(Cadence cadence) const {
    if (cadence == uniform) return recipe_->setup;
    return cadence == per_row ? *row_steps_ : *element_steps_;
  }

  int add_value(Cadence cadence, Kind kind, const std::array<int, 4>& arguments,
                const KernelRequest& request) {
    const int result = new_register(cadence, kind);
    add_step({.cadence = cadence, .result = result, .arguments = arguments}, request, cadence);
    return result;
  }

  void add_step(Step step, const KernelRequest& request, Cadence runs_at) {
    step.kernel = signature_.kernels().find(request);
    step.moves = request.action == Action::load || request.action == Action::store;
    steps_at(runs_at).push_back(step);
    if (runs_at == per_element) recipe_->cost += cost_of(request.op);
  }

  static constexpr int as_computed = 0;

  const Signature& signature_;
  std::unique_ptr<Recipe> recipe_;
  std::vector<RegisterInfo> registers_;
  std::map<std::pair<int, int>, int> emitted_;  // a value, and how it was spread, to its register
  std::vector<Step>* row_steps_ = nullptr;
  std::vector<Step>* element_steps_ = nullptr;
};

}  // namespace

std::unique_ptr<Recipe> compile(const Formula& formula, const Signature& signature) {
  return Compiler(formula, signature).compile();
}

}  // namespace spool::detail::cpu
