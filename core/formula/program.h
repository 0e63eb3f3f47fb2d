#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "spool/core/tensor/dtype.h"
#include "spool/core/tensor/scalar.h"

/// What a formula leaves behind, and what a backend compiles.
namespace spool::ir {

enum class Kind : std::uint8_t { boolean, integer, real };

constexpr Kind kind_of(DType dtype) {
  if (is_floating(dtype)) return Kind::real;
  return is_integer(dtype) ? Kind::integer : Kind::boolean;
}

// clang-format off
enum class Op : std::uint8_t {
  input, constant, index_in_row, row_size,
  add, sub, mul, neg, abs,                          // integer or real
  maximum, minimum,                                 // any kind; NaN wins
  quotient, remainder,                              // integer; round down, and give 0 for a zero divisor
  div, pow, sqrt, exp, expm1, log, log1p, tanh, sin, cos, erf, erfc, floor,  // real
  less, less_equal, equal, not_equal,
  select,
  cast,        // to the instruction's kind
  round_like,  // to the dtype of input `number`
  sum, max, min,
  require,     // fails with message `number` where its first argument is false; shows its second
};
// clang-format on

constexpr bool is_reduction(Op op) { return op == Op::sum || op == Op::max || op == Op::min; }

struct Instruction {
  Op op{};
  std::array<int, 3> arguments = {-1, -1, -1};  ///< earlier instructions, or -1
  int number = 0;                               ///< of an input or a message
  Scalar constant{};
  Kind kind = Kind::real;  ///< of the result; until `with_kinds`, only a cast's means anything
};

/// Straight-line code in which each instruction defines one value.
struct Program {
  int input_count = 0;
  std::vector<Instruction> code;
  std::vector<int> outputs;
  std::vector<std::string> messages;
};

/// `program` for operands of these dtypes: every instruction has its kind, and every conversion,
/// those to the outputs' kinds too, is a `cast`.
Program with_kinds(const Program& program, std::span<const DType> inputs,
                   std::span<const DType> outputs);
/// The same, given the inputs' dtypes and then the outputs'. Any further ones are ignored.
inline Program with_kinds(const Program& program, std::span<const DType> operands) {
  return with_kinds(program, operands.first(program.input_count),
                    operands.subspan(program.input_count, program.outputs.size()));
}

}  // namespace spool::ir

namespace spool::detail {

/// Equal for equal programs.
std::uint64_t hash_of(const ir::Program& program);

}  // namespace spool::detail
