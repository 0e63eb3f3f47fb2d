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

struct Output {
  int cursor;
  int value;   // as the formula gives it
  int stored;  // with the old contents added, if that is the request
};

struct Facts {
  Level level = uniform;
  int stage = 0;  // the first in which it can be computed
  int uses = 0;
};

class Compiler {
 public:
  Compiler(const Formula& formula, const Signature& signature)
      : signature_(signature), recipe_(std::make_unique<Recipe>()) {
    read_program(formula.program());
    gather_facts();
  }

  std::unique_ptr<Recipe> compile() {
    int last_stage = 0;
    for (int value = 0; value < value_count(); ++value) {
      if (facts_[value].uses == 0) continue;
      if (is_reduction(op_of(value))) last_stage = std::max(last_stage, facts_[value].stage - 1);
      if (facts_[value].level == per_element)
        last_stage = std::max(last_stage, facts_[value].stage);
    }
    for (const Output& output : outputs_) {
      if (signature_.level(output.cursor) == per_element)
        last_stage = std::max(last_stage, facts_[output.stored].stage);
    }

    recipe_->stages.resize(last_stage + 1);
    for (int number = 0; number <= last_stage; ++number) emit_stage(number);
    emit_stores(per_element);
    row_steps_ = &recipe_->finish;
    emit_checks(per_row, last_stage + 1);
    emit_stores(per_row);

    for (int cursor = 0; cursor <= index_cursor_; ++cursor)
      recipe_->cursor_levels[cursor] = signature_.level(cursor);
    recipe_->cursor_levels[index_cursor_ + 1] = per_element;
    assign_buffers(*recipe_, registers_);
    return std::move(recipe_);
  }

 private:
  int value_count() const { return static_cast<int>(program_.code.size()); }
  Op op_of(int value) const { return program_.code[value].op; }
  Kind kind_of(int value) const { return program_.code[value].kind; }
  int argument(int value, int n) const { return program_.code[value].arguments[n]; }

  int append(const ir::Instruction& instruction) {
    program_.code.push_back(instruction);
    return value_count() - 1;
  }

  /// An output that is added to becomes an input too.
  void read_program(const ir::Program& program) {
    index_cursor_ = program.input_count + static_cast<int>(program.outputs.size());
    std::vector<DType> dtypes(index_cursor_);
    for (int cursor = 0; cursor < index_cursor_; ++cursor)
      dtypes[cursor] = signature_.dtype(cursor);
    program_ = with_kinds(program, std::span(dtypes).first(program.input_count),
                          std::span(dtypes).subspan(program.input_count));

    for (int cursor = program.input_count; cursor < index_cursor_; ++cursor) {
      const int value = program_.outputs[cursor - program.input_count];
      if (signature_.request(cursor) == Request::write) outputs_.push_back({cursor, value, value});
      if (signature_.request(cursor) != Request::add) continue;
      const int old = append({.op = Op::input, .number = cursor, .kind = kind_of(value)});
      outputs_.push_back(
          {cursor, value,
           append({.op = Op::add, .arguments = {value, old, -1}, .kind = kind_of(value)})});
    }
  }

  void gather_facts() {
    for (const ir::Instruction& instruction : program_.code) {
      Facts facts;
      for (const int source : instruction.arguments) {
        if (source < 0) continue;
        facts.level = std::max(facts.level, facts_[source].level);
        facts.stage = std::max(facts.stage, facts_[source].stage);
      }
      if (instruction.op == Op::input) facts.level = signature_.level(instruction.number);
      if (instruction.op == Op::index_in_row) facts.level = signature_.level(index_cursor_);
      if (instruction.op == Op::require) facts = {std::max(facts.level, per_row), facts.stage, 1};
      if (is_reduction(instruction.op)) facts = {per_row, facts.stage + 1};
      facts_.push_back(facts);
    }
    for (const Output& output : outputs_) ++facts_[output.stored].uses;
    for (int value = value_count() - 1; value >= 0; --value) {
      for (const int source : program_.code[value].arguments) {
        if (source >= 0 && facts_[value].uses > 0) ++facts_[source].uses;
      }
    }
  }

  void emit_stage(int number) {
    Stage& stage = recipe_->stages[number];
    row_steps_ = &stage.per_group;
    element_steps_ = &stage.per_tile;
    if (signature_.has(Signature::split_rows)) {
      std::erase_if(emitted_, [&](const auto& entry) {
        return registers_[entry.second].level == per_element;
      });
    }
    emit_checks(per_row, number);
    emit_checks(per_element, number);
    for (int value = 0; value < value_count(); ++value) {
      if (is_reduction(op_of(value)) && facts_[value].uses > 0 && facts_[value].stage == number + 1)
        emit_reduction(value, stage);
    }
  }

  void emit_checks(Level level, int stage) {
    for (int value = 0; value < value_count(); ++value) {
      if (op_of(value) != Op::require || facts_[value].level != level ||
          facts_[value].stage != stage)
        continue;
      const Step step{.level = level,
                      .arguments = {full(argument(value, 0), level),
                                    operand(argument(value, 1), level), -1, -1},
                      .cursor = index_cursor_ + 1,
                      .message = program_.code[value].number};
      add_step(step, {.op = Op::require, .argument = kind_of(value)}, level);
    }
  }

  void emit_reduction(int value, Stage& stage) {
    const Op op = op_of(value);
    const Kind kind = kind_of(value);
    const int term = argument(value, 0);
    const bool is_dot = op == Op::sum && can_absorb(term, Op::mul, per_element);
    Step step{.level = per_row, .result = new_register(per_row, kind)};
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

  void emit_stores(Level level) {
    std::vector<Output> outputs = outputs_;
    std::erase_if(outputs,
                  [&](const Output& output) { return signature_.level(output.cursor) != level; });
    if (signature_.has(Signature::aliased)) {
      for (const Output& output : outputs) secure(output.value);
    }
    for (const Output& output : outputs) {
      const DType dtype = signature_.dtype(output.cursor);
      const Kind kind = kind_of(output.stored);
      const int source = full(output.stored, level);
      const bool streams = signature_.has(Signature::streaming) && level == per_element &&
                           output.stored == output.value;

      // The step just before a store may as well write to the output itself.
      const bool is_native = kind != Kind::boolean && size_of(dtype) == bytes_of(kind);
      const bool read_again = signature_.has(Signature::aliased) &&
                              std::ranges::count(outputs, output.value, &Output::value) > 1;
      if (level == per_element && is_native && !streams && !read_again &&
          !element_steps_->empty()) {
        Step& last = element_steps_->back();
        if (last.result == source && last.cursor < 0) last.cursor = output.cursor;
      }
      add_step({.level = level, .arguments = {source, -1, -1, -1}, .cursor = output.cursor},
               {streams ? Action::stream : Action::store, {}, kind, kind, dtype}, level);
    }
  }

  /// Computes a value now, into memory that no store can change.
  void secure(int value) {
    const int source = emit(value);
    if (op_of(value) != Op::input || facts_[value].level == uniform) return;
    emitted_[{value, as_computed}] =
        add_value(facts_[value].level, kind_of(value), {source, source, -1, -1},
                  {Action::compute, Op::maximum, kind_of(value), kind_of(value)});
  }

  /// Whether the step that uses `value` may compute it too.
  bool can_absorb(int value, Op op, Level level) const {
    return op_of(value) == op && kind_of(argument(value, 0)) == Kind::real &&
           facts_[value].uses == 1 && facts_[value].level == level &&
           !emitted_.contains({value, as_computed});
  }

  /// The action that computes `value`, and the values that it reads.
  std::pair<Action, std::array<int, 4>> choose(int value) const {
    const auto [a, b, c] = program_.code[value].arguments;
    const Op op = op_of(value);
    const Level level = facts_[value].level;
    if ((op == Op::add || op == Op::sub) && can_absorb(b, Op::mul, level)) {
      return {op == Op::add ? Action::mul_add : Action::neg_mul_add,
              {argument(b, 0), argument(b, 1), a, -1}};
    }
    if ((op == Op::add || op == Op::sub) && can_absorb(a, Op::mul, level)) {
      return {op == Op::add ? Action::mul_add : Action::mul_sub,
              {argument(a, 0), argument(a, 1), b, -1}};
    }
    if (op == Op::select && kind_of(value) == Kind::real &&
        (can_absorb(a, Op::less, level) || can_absorb(a, Op::equal, level))) {
      return {op_of(a) == Op::less ? Action::select_less : Action::select_equal,
              {argument(a, 0), argument(a, 1), b, c}};
    }
    return {op == Op::input ? Action::load : Action::compute, {a, b, c, -1}};
  }

  /// The register that holds `value` at its own level.
  int emit(int value) {
    if (const auto found = emitted_.find({value, as_computed}); found != emitted_.end())
      return found->second;
    const ir::Instruction& instruction = program_.code[value];
    const Level level = facts_[value].level;
    auto [action, arguments] = choose(value);
    KernelRequest request{action, instruction.op, instruction.kind, instruction.kind,
                          signature_.dtype(instruction.number)};
    for (int& source : arguments) {
      if (source < 0) continue;
      request.argument = kind_of(source);
      source = operand(source, level);
    }
    if (action == Action::load && signature_.request(instruction.number) == Request::skip) {
      fail("input {} of a formula has no data; in backward, `keep` must name what is read",
           instruction.number);
    }
    const int result = add_value(level, instruction.kind, arguments, request);
    Step& step = steps_at(level).back();
    step.constant = instruction.constant;
    if (action == Action::load) step.cursor = instruction.number;
    if (instruction.op == Op::index_in_row) step.cursor = index_cursor_;
    return emitted_[{value, as_computed}] = result;
  }

  /// The same, for an element-wise step at `level`, which can read one vector over and over.
  int operand(int value, Level level) {
    const bool needs_spreading = facts_[value].level == per_row && level == per_element;
    return needs_spreading ? spread(value, level, Action::spread) : emit(value);
  }

  /// The same, for a step that wants every element written out.
  int full(int value, Level level) {
    return facts_[value].level < level ? spread(value, level, Action::spread_fully) : emit(value);
  }

  int spread(int value, Level level, Action action) {
    const std::pair key{value, 2 * level + (action == Action::spread ? 0 : 1)};
    if (const auto found = emitted_.find(key); found != emitted_.end()) return found->second;
    const int result = add_value(level, kind_of(value), {emit(value), -1, -1, -1},
                                 {action, {}, kind_of(value), kind_of(value)});
    registers_[result].may_be_one_vector = action == Action::spread;
    return emitted_[key] = result;
  }

  std::int64_t bytes_of(Kind kind) const {
    return kind == Kind::integer || signature_.has(Signature::doubles) ? 8 : 4;
  }

  int new_register(Level level, Kind kind) {
    registers_.push_back({level, bytes_of(kind)});
    return static_cast<int>(registers_.size()) - 1;
  }

  std::vector<Step>& steps_at(Level level) const {
    if (level == uniform) return recipe_->setup;
    return level == per_row ? *row_steps_ : *element_steps_;
  }

  int add_value(Level level, Kind kind, const std::array<int, 4>& arguments,
                const KernelRequest& request) {
    const int result = new_register(level, kind);
    add_step({.level = level, .result = result, .arguments = arguments}, request, level);
    return result;
  }

  void add_step(Step step, const KernelRequest& request, Level runs_at) {
    step.kernel = signature_.kernels().find(request);
    step.moves = request.action == Action::load || request.action == Action::store;
    steps_at(runs_at).push_back(step);
    if (runs_at == per_element) recipe_->cost += cost_of(request.op);
  }

  static constexpr int as_computed = 0;

  const Signature& signature_;
  ir::Program program_;
  int index_cursor_ = 0;
  std::vector<Output> outputs_;
  std::vector<Facts> facts_;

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
