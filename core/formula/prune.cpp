#include "spool/core/formula/prune.h"

#include <bit>

namespace spool::detail {

PrunedProgram prune(const ir::Program& whole, std::uint64_t outputs, std::uint64_t inputs) {
  const auto bit = [](std::size_t n) { return std::uint64_t{1} << n; };
  std::vector<bool> is_needed(whole.code.size());
  for (std::size_t n = 0; n < whole.outputs.size(); ++n) {
    if ((outputs & bit(n)) != 0) is_needed[whole.outputs[n]] = true;
  }
  std::uint64_t read = 0;
  for (std::size_t n = whole.code.size(); n-- > 0;) {
    const ir::Instruction& instruction = whole.code[n];
    if (instruction.op == ir::Op::require) is_needed[n] = true;
    if (!is_needed[n]) continue;
    if (instruction.op == ir::Op::input) read |= bit(instruction.number);
    if (instruction.op == ir::Op::round_like) inputs |= bit(instruction.number);
    for (const int argument : instruction.arguments) {
      if (argument >= 0) is_needed[argument] = true;
    }
  }
  inputs |= read;

  ir::Program program{std::popcount(inputs), {}, {}, whole.messages};
  std::vector<int> renamed(whole.code.size());
  for (std::size_t n = 0; n < whole.code.size(); ++n) {
    if (!is_needed[n]) continue;
    renamed[n] = static_cast<int>(program.code.size());
    ir::Instruction& instruction = program.code.emplace_back(whole.code[n]);
    for (int& argument : instruction.arguments) argument = argument < 0 ? -1 : renamed[argument];
    if (instruction.op == ir::Op::input || instruction.op == ir::Op::round_like)
      instruction.number = std::popcount(inputs & (bit(instruction.number) - 1));
  }
  for (std::size_t n = 0; n < whole.outputs.size(); ++n) {
    if ((outputs & bit(n)) != 0) program.outputs.push_back(renamed[whole.outputs[n]]);
  }
  return {std::move(program), inputs, read};
}

}  // namespace spool::detail
