#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "spool/core/formula/derivative.h"
#include "spool/core/formula/formula.h"

namespace spool::detail {

/// The formulas that take gradients back through one formula. Each thread derives them once.
class FormulaAdjoints {
 public:
  struct Piece {
    std::unique_ptr<Formula> formula;
    /// Each is an input of the original, or beyond those the gradient of one of its outputs.
    std::vector<int> operands;
    std::uint64_t read;        // the set of the operands whose values matter
    std::vector<int> targets;  // the inputs to whose gradients its outputs are added
  };

  /// It outlasts `formula`.
  static std::shared_ptr<FormulaAdjoints> of(const Formula& formula);
  explicit FormulaAdjoints(const Formula& formula);

  /// Whether it only adds and copies, so that its adjoint reads none of its inputs.
  bool only_adds() const { return only_adds_; }
  bool is_copy() const { return formula_->program().code.size() == 1 && only_adds_; }

  /// One formula, or several if that would have too many operands. `wanted` is a set of inputs.
  const std::vector<Piece>& pieces(const AdjointOptions& options, unsigned wanted);

 private:
  void add_pieces(std::vector<Piece>& pieces, AdjointOptions options, unsigned wanted) const;

  std::unique_ptr<Formula> formula_;
  bool only_adds_;
  std::map<std::tuple<unsigned, unsigned, bool, unsigned>, std::vector<Piece>> known_;
};

}  // namespace spool::detail
