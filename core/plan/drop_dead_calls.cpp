#include <algorithm>
#include <map>

#include "spool/core/formula/prune.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

using Set = unsigned;  // of a formula's inputs or outputs

bool is_in(Set set, std::size_t n) { return (set >> n & 1U) != 0; }

struct Pruned {
  const Formula* formula = nullptr;
  Set inputs = 0;
  Set read = 0;  // the other inputs count only by their dtypes
};

Pruned prune_formula(Plan& plan, const Formula& formula, Set outputs, Set inputs) {
  if (formula.terms() != nullptr) {
    Pruned terms = prune_formula(plan, *formula.terms(), outputs, inputs);
    terms.formula = &terms.formula->summed();
    return terms;
  }
  auto [program, kept, read] = prune(formula.program(), outputs, inputs);
  // The call's outputs may have one value for each row, so it must go on having rows.
  if (formula.has_rows() && !plan.formula(program)->has_rows())
    program.code.push_back({.op = ir::Op::row_size});
  return {plan.formula(program), static_cast<Set>(kept), static_cast<Set>(read)};
}

class DeadCalls {
 public:
  explicit DeadCalls(Plan& plan) : plan_(plan) {
    for (const Buffer& buffer : plan.buffers)
      is_live_.push_back(buffer.role != Buffer::Role::temporary);
  }

  /// Takes the calls from the last to the first, and says whether each stays.
  bool keeps(Call& call) {
    const auto is_live = [&](const Access& output) { return is_wanted(output); };
    if (!call.may_fail && !call.is_ordered() && std::ranges::none_of(call.outputs, is_live))
      return false;
    if (call.is_map()) trim(call);
    for (const Access& output : call.outputs) {
      if (output.request == Request::write && is_whole(plan_, output) &&
          plan_.buffers[output.buffer].role == Buffer::Role::temporary)
        is_live_[output.buffer] = false;
    }
    call.for_each_access([&](const Access& access) {
      if (access.request != Request::write) is_live_[access.buffer] = true;
    });
    return true;
  }

 private:
  bool is_wanted(const Access& output) const {
    return output.has_data() && is_live_[output.buffer];
  }

  void trim(Call& call) {
    // One operand in f64 makes the whole formula f64, so one has to stay.
    const auto is_double = [](const Access& operand) {
      return operand.geometry != nullptr && operand.dtype() == DType::f64;
    };
    const auto set_of = [](const std::vector<Access>& operands, const auto& is_member) {
      Set set = 0;
      for (std::size_t n = 0; n < operands.size(); ++n) set |= Set{is_member(operands[n])} << n;
      return set;
    };
    const auto lowest = [](Set set) { return set & (~set + 1); };
    Set outputs = set_of(call.outputs, [&](const Access& output) { return is_wanted(output); });
    if (outputs == 0) outputs = lowest(set_of(call.outputs, std::mem_fn(&Access::has_data)));
    const Set double_outputs = set_of(call.outputs, is_double);
    Set inputs = 0;
    if ((outputs & double_outputs) == 0) {
      inputs = lowest(set_of(call.inputs, is_double));
      if (inputs == 0) outputs |= lowest(double_outputs);
    }

    Pruned& pruned = pruned_[{call.map().formula, outputs, inputs}];
    if (pruned.formula == nullptr)
      pruned = prune_formula(plan_, *call.map().formula, outputs, inputs);
    call.map().formula = pruned.formula;
    for (std::size_t n = 0; n < call.inputs.size(); ++n) {
      if (!is_in(pruned.read, n) && call.inputs[n].has_data())
        call.inputs[n] = {plan_.geometry(call.inputs[n].dtype(), {}, {})};
    }
    keep_only(call.inputs, pruned.inputs);
    keep_only(call.outputs, outputs);
  }

  Plan& plan_;
  std::vector<bool> is_live_;  // whether a later call, or the caller, reads what a buffer holds
  std::map<std::tuple<const Formula*, Set, Set>, Pruned> pruned_;
};

}  // namespace

void drop_dead_calls(Plan& plan) {
  DeadCalls dead(plan);
  auto first_kept = plan.calls.end();
  for (auto call = plan.calls.end(); call != plan.calls.begin();) {
    if (!dead.keeps(*--call)) continue;
    if (--first_kept != call) *first_kept = std::move(*call);
  }
  plan.calls.erase(plan.calls.begin(), first_kept);
}

}  // namespace spool::detail
