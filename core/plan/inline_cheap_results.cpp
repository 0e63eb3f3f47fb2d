// A large result is not stored if its readers can compute it again from less memory. Such are an
// outer product, as in a weight's gradients for each sample, and a batch norm's result, whose input
// the backward pass reads anyway.

#include <algorithm>

#include "spool/core/formula/cost.h"
#include "spool/core/formula/prune.h"
#include "spool/core/formula/schedule.h"
#include "spool/core/plan/fused_formula.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"
#include "spool/core/plan/uses.h"

namespace spool::detail {
namespace {

/// A smaller result stays in the cache anyway.
constexpr std::int64_t fewest_elements = 1 << 17;
/// It also rules out functions such as `exp`, which a backend may compute in several ways.
constexpr std::int64_t most_work_each = 15;

std::int64_t bytes_of(const Access& x) {
  return x.has_data() ? x.shape().count() * size_of(x.dtype()) : 0;
}

bool is_cheap(const Call& call) {
  using ir::Op;
  std::int64_t work = 0;
  for (const ir::Instruction& instruction : call.map().formula->program().code) {
    const Op op = instruction.op;
    if (op != Op::input && op != Op::constant && op != Op::cast && !is_rounding_mark(instruction))
      work += cost_of(op);
  }
  return work <= most_work_each && !call.map().formula->has_rows();
}

/// What it takes of `whole` to compute a set of its outputs.
Call part_of(Plan& plan, Call whole, std::uint64_t outputs) {
  const PrunedProgram pruned = prune(whole.map().formula->program(), outputs);
  whole.map().formula = plan.formula(pruned.program);
  if (!whole.map().formula->has_rows()) whole.map().along = 0;
  keep_only(whole.inputs, pruned.inputs);
  keep_only(whole.outputs, outputs);
  return whole;
}

/// A backend may join a product with the sum that uses it, and round only once. Copies of a value
/// could then differ, so that `sqrt(max(x) - x)` came out as NaN. So each product that `output`
/// needs gets a rounding mark.
Call with_rounded_products(Plan& plan, Call call, std::size_t output) {
  const ir::Program& whole = call.map().formula->program();
  std::vector<bool> is_needed(whole.code.size());
  is_needed[whole.outputs[output]] = true;
  for (std::size_t n = whole.code.size(); n-- > 0;) {
    for (const int argument : whole.code[n].arguments) {
      if (is_needed[n] && argument >= 0) is_needed[argument] = true;
    }
  }
  ir::Program program = whole;
  program.code.clear();
  std::vector<int> renamed;
  for (ir::Instruction instruction : whole.code) {
    for (int& argument : instruction.arguments) argument = argument < 0 ? -1 : renamed[argument];
    const auto value = static_cast<int>(program.code.size());
    program.code.push_back(instruction);
    if (instruction.op == ir::Op::mul && is_needed[renamed.size()])
      program.code.push_back({.op = ir::Op::maximum, .arguments = {value, value, -1}});
    renamed.push_back(static_cast<int>(program.code.size()) - 1);
  }
  for (int& value : program.outputs) value = renamed[value];
  call.map().formula = plan.formula(program);
  return call;
}

class Inlining {
 public:
  Inlining(Plan& plan, const PassOptions& options)
      : plan_(plan),
        empty_(options.is_on_device() ? FusedFormula::rounding(plan) : FusedFormula()),
        uses_(uses_of_buffers(plan)),
        writes_(uses_.size()),
        last_uses_(uses_.size()) {
    for (std::size_t buffer = 0; buffer < uses_.size(); ++buffer) {
      for (const BufferUse& use : uses_[buffer]) {
        if (use.writes) writes_[buffer].push_back(use.call);
        last_uses_[buffer] = use.call;
      }
    }
  }

  /// If every reader takes this output in, it is left dead.
  void attempt(std::size_t place, std::size_t output) {
    Call& source = plan_.calls[place];
    const Access result = source.outputs[output];
    if (!result.has_data() || result.request != Request::write ||
        result.shape() != *source.map().shape || writes_[result.buffer].size() != 1 ||
        plan_.buffers[result.buffer].role != Buffer::Role::temporary)
      return;
    std::vector<std::size_t> places;
    for (const BufferUse& use : uses_[result.buffer]) {
      if (use.call != place && (places.empty() || places.back() != use.call))
        places.push_back(use.call);
    }
    const std::uint64_t only = std::uint64_t{1} << output;
    if (places.empty() || !is_worth_it(place, part_of(plan_, source, only), places)) return;

    Call whole = with_rounded_products(plan_, source, output);
    const Call part = part_of(plan_, whole, only);
    if (is_in_doubles(part) != is_in_doubles(whole)) return;
    std::vector<Call> readers;
    for (const std::size_t reader : places) {
      std::optional<Call> call = inlined(part, plan_.calls[reader]);
      if (!call) return;
      readers.push_back(*std::move(call));
    }
    source = std::move(whole);
    for (std::size_t n = 0; n < places.size(); ++n) plan_.calls[places[n]] = std::move(readers[n]);
    for (const Access& input : part.inputs) {
      if (input.has_data())
        last_uses_[input.buffer] = std::max(last_uses_[input.buffer], places.back());
    }
  }

 private:
  /// Whether the inputs stay as they are, fewer bytes move, and hardly more are held.
  bool is_worth_it(std::size_t place, const Call& part,
                   const std::vector<std::size_t>& readers) const {
    const std::int64_t result = bytes_of(part.outputs[0]);
    std::int64_t spared = result * (1 + std::ssize(readers));
    std::int64_t held = 0;
    for (const Access& input : part.inputs) {
      if (!input.has_data()) continue;
      const std::vector<std::size_t>& writes = writes_[input.buffer];
      const auto next_write = std::ranges::lower_bound(writes, place);
      if (next_write != writes.end() && *next_write <= readers.back()) return false;
      const Buffer& buffer = plan_.buffers[input.buffer];
      if (buffer.role == Buffer::Role::temporary && last_uses_[input.buffer] < readers.back())
        held += buffer.reach.size();
      for (const std::size_t reader : readers) {
        if (std::ranges::count(plan_.calls[reader].inputs, input.buffer, &Access::buffer) == 0)
          spared -= bytes_of(input);
      }
    }
    return is_cheap(part) && spared >= result / 2 && held <= result + result / 8;
  }

  /// `reader`, computing the result of `part` by itself; or nothing if it cannot.
  std::optional<Call> inlined(const Call& part, const Call& reader) const {
    if (reader.is_map() && reader.map().formula->terms() != nullptr)
      return inlined_in_sum(part, reader);
    FusedFormula fused = empty_;
    if (!reader.is_map() || reader.map().shape != part.map().shape ||
        reader.map().is_update != part.map().is_update || !fused.append(part) ||
        !fused.append(reader))
      return std::nullopt;
    Call call = part_of(plan_, std::move(fused).finish(plan_), ~std::uint64_t{1});
    call.layer = reader.layer;
    if (std::ranges::count(call.inputs, part.outputs[0].buffer, &Access::buffer) > 0 ||
        call.map().formula->has_rows() != reader.map().formula->has_rows() ||
        is_in_doubles(call) != is_in_doubles(reader))
      return std::nullopt;
    return call;
  }

  /// A plain sum stays one, since only that can be cut along the axes that it sums.
  std::optional<Call> inlined_in_sum(const Call& part, const Call& sum) const {
    const auto is_real = [](const Access& output) { return is_floating(output.dtype()); };
    if (!std::ranges::all_of(sum.outputs, is_real)) return std::nullopt;
    Call terms = sum;
    terms.map().formula = sum.map().formula->terms();
    for (Access& output : terms.outputs) output.request = Request::write;
    std::optional<Call> call = inlined(part, terms);
    if (!call || call->outputs.size() != sum.outputs.size()) return std::nullopt;
    call->map().formula = &call->map().formula->summed();
    call->map().along = sum.map().along;
    call->outputs = sum.outputs;
    return call;
  }

  Plan& plan_;
  FusedFormula empty_;
  // Of each buffer. `uses_` lacks the inputs that readers gain, which is safe because the calls
  // that make those have been tried already.
  std::vector<std::vector<BufferUse>> uses_;
  std::vector<std::vector<std::size_t>> writes_;
  std::vector<std::size_t> last_uses_;
};

}  // namespace

void inline_cheap_results(Plan& plan, const PassOptions& options) {
  const auto is_candidate = [](const Call& call) {
    return call.is_map() && !call.may_fail && call.map().shape->count() >= fewest_elements;
  };
  if (std::ranges::none_of(plan.calls, is_candidate)) return;
  Inlining inlining(plan, options);
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    for (std::size_t n = 0; is_candidate(call) && n < call.outputs.size(); ++n)
      inlining.attempt(place, n);
  }
  drop_dead_calls(plan);
}

}  // namespace spool::detail
