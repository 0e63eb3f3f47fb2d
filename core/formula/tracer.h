#pragma once

#include "spool/core/formula/program.h"
#include "spool/core/formula/value.h"

namespace spool::detail {

/// While it lives, operations on `Value`s on this thread append to its program.
class Tracer {
 public:
  explicit Tracer(ir::Program& program);
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  static ir::Program& program();
  static int instruction_of(Value value) { return value.instruction_; }

  /// Reuses an equal instruction if there is one.
  static Value append(const ir::Instruction& instruction);

 private:
  ir::Program* outer_;
};

}  // namespace spool::detail
