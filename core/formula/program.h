#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "spool/core/tensor/dtype.h"
#include "spool/core/tensor/scalar.h"

/// What a formula leaves behind, and what a backend compiles.
namespace spool::ir {

/// What a value in a formula is, whatever dtype it was stored in.
enum class Kind : std::uint8_t {
  boolean,  ///< true or false
  integer,  ///< i64
  real,     ///< f64 if any tensor of the call is, else f32
};

/// The kind of an element of this dtype.
constexpr Kind kind_of(DType dtype) {
  if (is_floating(dtype)) return Kind::real;
  return is_integer(dtype) ? Kind::integer : Kind::boolean;
}

/// What an instruction does with its arguments a, b and c.
enum class Op : std::uint8_t {
  input,         ///< the formula's argument `number`
  constant,      ///< the instruction's `constant`
  index_in_row,  ///< the element's position in its row
  row_size,      ///< the number of elements in a row
  add,           ///< a + b, integer or real
  sub,           ///< a - b, integer or real
  mul,           ///< a b, integer or real
  neg,           ///< -a, integer or real
  abs,           ///< the size of a, integer or real
  maximum,       ///< the greater, of any kind; NaN wins
  minimum,       ///< the lesser, of any kind; NaN wins
  quotient,      ///< integer division that rounds down; 0 for a zero divisor
  remainder,     ///< what that leaves; 0 for a zero divisor
  div,           ///< a / b; it is real, as are all from here to `floor`
  pow,           ///< a to the power b
  sqrt,          ///< the square root
  exp,           ///< e to the power a
  expm1,         ///< exp(a) - 1
  log,           ///< the natural logarithm
  log1p,         ///< log(1 + a)
  tanh,          ///< the hyperbolic tangent
  sin,           ///< the sine
  cos,           ///< the cosine
  erf,           ///< the error function
  erfc,          ///< 1 - erf(a)
  floor,         ///< a, rounded down
  less,          ///< a < b
  less_equal,    ///< a <= b
  equal,         ///< a == b
  not_equal,     ///< a != b
  select,        ///< b if a, else c
  cast,          ///< a, as the instruction's kind
  round_like,    ///< a, rounded to the dtype of input `number`
  sum,           ///< over a row
  max,           ///< over a row
  min,           ///< over a row
  require,       ///< fails with message `number` where a is false, and shows b
};

/// Whether it combines all the elements of a row.
constexpr bool is_reduction(Op op) { return op == Op::sum || op == Op::max || op == Op::min; }

/// One step of a program.
struct Instruction {
  Op op{};                                      ///< what it does
  std::array<int, 3> arguments = {-1, -1, -1};  ///< earlier instructions, or -1
  int number = 0;                               ///< of an input or a message
  Scalar constant{};                            ///< the value of an `Op::constant`
  Kind kind = Kind::real;  ///< of the result; until `with_kinds`, only a cast's means anything
};

/// Straight-line code in which each instruction defines one value.
struct Program {
  int input_count = 0;                ///< how many arguments the formula has
  std::vector<Instruction> code;      ///< each instruction after those that it uses
  std::vector<int> outputs;           ///< the instructions whose values are the results
  std::vector<std::string> messages;  ///< of its `require`s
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
