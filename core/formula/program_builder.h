#pragma once

#include "spool/core/formula/program.h"
#include "spool/core/formula/value.h"

namespace spool::detail {

/// While it lives, operations on `Value`s on this thread append to its program.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(ir::Program& program);
  ~ProgramBuilder();
  ProgramBuilder(const ProgramBuilder&) = delete;
  ProgramBuilder& operator=(const ProgramBuilder&) = delete;

  static ir::Program& program();
  static int instruction_of(Value value) { return value.instruction_; }

  /// Reuses an equal instruction if there is one.
  static Value append(const ir::Instruction& instruction);

 private:
  ir::Program* outer_;
};

}  // namespace spool::detail
