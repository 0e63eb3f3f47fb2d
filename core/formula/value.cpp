#include "spool/core/formula/value.h"

#include "spool/core/formula/program_builder.h"

namespace spool {
namespace {

using detail::ProgramBuilder;
using ir::Kind;
using ir::Op;

template <class... Arguments>
ir::Instruction instruction(Op op, Arguments... arguments) {
  ir::Instruction result{.op = op};
  [[maybe_unused]] std::size_t n = 0;
  ((result.arguments[n++] = ProgramBuilder::instruction_of(arguments)), ...);
  return result;
}

template <class... Arguments>
Value emit(Op op, Arguments... arguments) {
  return ProgramBuilder::append(instruction(op, arguments...));
}

Value to_kind(Value a, Kind kind) {
  ir::Instruction cast = instruction(Op::cast, a);
  cast.kind = kind;
  return ProgramBuilder::append(cast);
}

Value truth(Value a) { return to_kind(a, Kind::boolean); }

}  // namespace

Value::Value(Scalar constant)
    : Value(ProgramBuilder::append({.op = Op::constant, .constant = constant})) {}

Value operator+(Value a, Value b) { return emit(Op::add, a, b); }
Value operator-(Value a, Value b) { return emit(Op::sub, a, b); }
Value operator*(Value a, Value b) { return emit(Op::mul, a, b); }
Value operator/(Value a, Value b) { return emit(Op::div, a, b); }
Value operator-(Value a) { return emit(Op::neg, a); }
Value quotient(Value a, Value b) { return emit(Op::quotient, a, b); }
Value operator%(Value a, Value b) { return emit(Op::remainder, a, b); }

Value operator<(Value a, Value b) { return emit(Op::less, a, b); }
Value operator<=(Value a, Value b) { return emit(Op::less_equal, a, b); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }
Value operator==(Value a, Value b) { return emit(Op::equal, a, b); }
Value operator!=(Value a, Value b) { return emit(Op::not_equal, a, b); }
Value operator&&(Value a, Value b) { return minimum(truth(a), truth(b)); }
Value operator||(Value a, Value b) { return maximum(truth(a), truth(b)); }
Value operator!(Value a) { return a == truth(0); }
Value is_nan(Value a) { return emit(Op::not_equal, a, a); }

Value select(Value condition, Value if_true, Value if_false) {
  return emit(Op::select, condition, if_true, if_false);
}

Value maximum(Value a, Value b) { return emit(Op::maximum, a, b); }
Value minimum(Value a, Value b) { return emit(Op::minimum, a, b); }

Value abs(Value a) { return emit(Op::abs, a); }
Value floor(Value a) { return emit(Op::floor, a); }
Value sqrt(Value a) { return emit(Op::sqrt, a); }
Value pow(Value a, Value b) { return emit(Op::pow, a, b); }
Value exp(Value a) { return emit(Op::exp, a); }
Value expm1(Value a) { return emit(Op::expm1, a); }
Value log(Value a) { return emit(Op::log, a); }
Value log1p(Value a) { return emit(Op::log1p, a); }
Value tanh(Value a) { return emit(Op::tanh, a); }
Value sigmoid(Value a) { return 1 / (1 + exp(-to_real(a))); }
Value softplus(Value a) { return maximum(a, 0) + log1p(exp(-abs(a))); }
Value sin(Value a) { return emit(Op::sin, a); }
Value cos(Value a) { return emit(Op::cos, a); }
Value erf(Value a) { return emit(Op::erf, a); }
Value erfc(Value a) { return emit(Op::erfc, a); }

Value to_real(Value a) { return to_kind(a, Kind::real); }
Value to_integer(Value a) { return to_kind(a, Kind::integer); }

Value round_like(Value a, Value input) {
  const ir::Instruction model =
      ProgramBuilder::program().code[ProgramBuilder::instruction_of(input)];
  if (model.op != Op::input) fail("round_like needs one of the formula's arguments as its model");
  ir::Instruction rounding = instruction(Op::round_like, a);
  rounding.number = model.number;
  return ProgramBuilder::append(rounding);
}

Value index_in_row() { return emit(Op::index_in_row); }
Value row_size() { return emit(Op::row_size); }
Value sum(Value a) { return emit(Op::sum, a); }
Value mean(Value a) { return sum(a) / row_size(); }
Value max(Value a) { return emit(Op::max, a); }
Value min(Value a) { return emit(Op::min, a); }

void require(Value condition, std::string_view message, Value shown) {
  std::vector<std::string>& messages = ProgramBuilder::program().messages;
  ir::Instruction check = instruction(Op::require, condition, shown);
  check.number = static_cast<int>(messages.size());
  messages.emplace_back(message);
  ProgramBuilder::append(check);
}

}  // namespace spool
