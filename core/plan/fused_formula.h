#pragma once

#include <optional>

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// One call that does what several calls of formulas over one shape do in turn. A value that one
/// stores and the next loads is handed on, and is still stored.
class FusedFormula {
 public:
  /// One that also hands on a value that is stored in a narrower floating dtype, by rounding it.
  static FusedFormula rounding(Catalog& catalog);

  /// False if the call meets an element of the earlier ones at another position, or in a dtype that
  /// it cannot round to, or if the formula would grow too large. This is then left in no state to
  /// be used.
  [[nodiscard]] bool append(const Call& call);

  /// Whose `formula` is not set yet.
  const Call& call() const { return call_; }
  Call finish(Plan& plan) &&;

 private:
  int add(const ir::Instruction& instruction);
  int input_for(const Access& access);
  std::optional<int> rounded(int value, DType dtype);
  std::optional<int> load(const Access& access);
  bool store(const Access& output, int value);

  Call call_;
  ir::Program program_;
  bool is_in_doubles_ = false;
  Catalog* catalog_ = nullptr;  // of one that rounds
};

}  // namespace spool::detail
