#include "spool/backends/cpu/denormals.h"

#include <algorithm>

namespace spool::detail::cpu {
namespace {

bool is_arithmetic(const ir::Instruction& instruction) {
  using enum ir::Op;
  const ir::Op op = instruction.op;
  return op == add || op == sub || op == mul || op == sum || (op >= div && op <= erfc);
}

/// Whether `value` comes from memory unchanged. Only such a value can be a denormal once results
/// are flushed.
bool is_loaded(const ir::Program& program, int value) {
  const ir::Instruction& instruction = program.code[value];
  return instruction.op == ir::Op::input ||
         (instruction.op == ir::Op::cast && is_loaded(program, instruction.arguments[0]));
}

}  // namespace

Denormals denormals_for(const ir::Program& program) {
  // A plan may have fused a cast to bool with arithmetic, and a denormal must still give true.
  const auto is_cast_to_bool = [&](int output) {
    return program.code[output].kind == ir::Kind::boolean && is_loaded(program, output);
  };
  if (std::ranges::none_of(program.code, is_arithmetic) ||
      std::ranges::any_of(program.outputs, is_cast_to_bool))
    return Denormals::keep;
  return Denormals::flush;
}

Denormals denormals_for_machine_code(const ir::Program& program) {
  const auto magnifies_denormals = [&](const ir::Instruction& instruction) {
    return (instruction.op == ir::Op::log || instruction.op == ir::Op::sqrt) &&
           is_loaded(program, instruction.arguments[0]);
  };
  return std::ranges::any_of(program.code, magnifies_denormals) ? Denormals::flush_results
                                                                : denormals_for(program);
}

}  // namespace spool::detail::cpu
