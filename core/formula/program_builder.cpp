#include "spool/core/formula/program_builder.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace spool::detail {
namespace {

thread_local ir::Program* building = nullptr;

bool same(const ir::Instruction& a, const ir::Instruction& b) {
  // Constants are compared as bits, to tell 0 from -0.
  const auto bits = [](Scalar constant) { return std::bit_cast<std::uint64_t>(constant.real()); };
  return a.op == b.op && a.arguments == b.arguments && a.number == b.number && a.kind == b.kind &&
         a.constant.is_integer() == b.constant.is_integer() &&
         a.constant.integer() == b.constant.integer() && bits(a.constant) == bits(b.constant);
}

}  // namespace

ProgramBuilder::ProgramBuilder(ir::Program& program) : outer_(std::exchange(building, &program)) {}
ProgramBuilder::~ProgramBuilder() { building = outer_; }

ir::Program& ProgramBuilder::program() {
  if (building == nullptr) fail("a Value can only be used in the function that defines a Formula");
  return *building;
}

Value ProgramBuilder::append(const ir::Instruction& instruction) {
  std::vector<ir::Instruction>& code = program().code;
  const auto found =
      std::ranges::find_if(code, [&](const auto& other) { return same(instruction, other); });
  Value value;
  value.instruction_ = static_cast<int>(found - code.begin());
  if (found == code.end()) code.push_back(instruction);
  return value;
}

}  // namespace spool::detail
