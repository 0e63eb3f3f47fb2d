#include "spool/core/transforms/formula_adjoints.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "spool/core/formula/prune.h"

namespace spool::detail {
namespace {

/// A program that makes new formulas all the time must not fill the memory with their adjoints.
constexpr std::size_t most_known_formulas = 4096;

/// An adjoint has an operand more than its formula, so this leaves room for the next orders.
constexpr int roomy_inputs = 12;

std::vector<int> members_of(std::uint64_t set) {
  std::vector<int> members;
  for (; set != 0; set &= set - 1) members.push_back(std::countr_zero(set));
  return members;
}

/// The lower half of the members.
unsigned half_of(unsigned set) {
  unsigned rest = set;
  for (int n = std::popcount(set) / 2; n > 0; --n) rest &= rest - 1;
  return set & ~rest;
}

}  // namespace

std::shared_ptr<FormulaAdjoints> FormulaAdjoints::of(const Formula& formula) {
  thread_local std::unordered_map<std::uint64_t, std::shared_ptr<FormulaAdjoints>> known;
  if (known.size() == most_known_formulas) known.clear();
  std::shared_ptr<FormulaAdjoints>& found = known[formula.hash()];
  if (!found) found = std::make_shared<FormulaAdjoints>(formula);
  return found;
}

FormulaAdjoints::FormulaAdjoints(const Formula& formula)
    : formula_(formula_of(formula.program())),
      only_adds_(std::ranges::all_of(formula.program().code, [](const ir::Instruction& step) {
        using enum ir::Op;
        return step.op == input || step.op == add || step.op == sub || step.op == neg ||
               step.op == sum;
      })) {}

const std::vector<FormulaAdjoints::Piece>& FormulaAdjoints::pieces(const AdjointOptions& options,
                                                                   unsigned wanted) {
  const std::tuple key(options.given, options.per_row, options.is_linear, wanted);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  std::vector<Piece> pieces;
  add_pieces(pieces, options, wanted);
  return known_[key] = std::move(pieces);
}

void FormulaAdjoints::add_pieces(std::vector<Piece>& pieces, AdjointOptions options,
                                 unsigned wanted) const {
  const ir::Program whole = adjoint_of(formula_->program(), options);
  for (const int input : members_of(wanted)) {
    if (whole.code[whole.outputs[input]].op == ir::Op::constant) wanted &= ~(1U << input);
  }
  if (wanted == 0) return;
  PrunedProgram pruned = prune(whole, wanted);
  const int inputs = pruned.program.input_count;
  if (inputs > roomy_inputs && std::popcount(options.given) > 1) {
    const unsigned all = options.given;
    for (const unsigned part : {half_of(all), all & ~half_of(all)}) {
      options.given = part;
      add_pieces(pieces, options, wanted);
    }
  } else if (inputs + std::popcount(wanted) <= max_operands) {
    pieces.push_back({formula_of(std::move(pruned.program)), members_of(pruned.inputs), pruned.read,
                      members_of(wanted)});
  } else if (std::popcount(wanted) > 1) {
    add_pieces(pieces, options, half_of(wanted));
    add_pieces(pieces, options, wanted & ~half_of(wanted));
  } else {
    fail("a derivative of this order needs a formula of more than {} operands", max_operands);
  }
}

}  // namespace spool::detail
