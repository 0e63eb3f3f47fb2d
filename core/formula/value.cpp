#include "spool/core/formula/value.h"

#include "spool/core/formula/tracer.h"

namespace spool {
namespace {

using detail::Tracer;
using ir::Kind;
using ir::Op;

template <class... Arguments>
ir::Instruction instruction(Op op, Arguments... arguments) {
  ir::Instruction result{.op = op};
  [[maybe_unused]] std::size_t n = 0;
  ((result.arguments[n++] = Tracer::instruction_of(arguments)), ...);
  return result;
}

template <class... Arguments>
Value trace(Op op, Arguments... arguments) {
  return Tracer::append(instruction(op, arguments...));
}

Value to_kind(Value a, Kind kind) {
  ir::Instruction cast = instruction(Op::cast, a);
  cast.kind = kind;
  return Tracer::append(cast);
}

Value truth(Value a) { return to_kind(a, Kind::boolean); }

}  // namespace

Value::Value(Scalar constant) : Value(Tracer::append({.op = Op::constant, .constant = constant})) {}

Value operator+(Value a, Value b) { return trace(Op::add, a, b); }
Value operator-(Value a, Value b) { return trace(Op::sub, a, b); }
Value operator*(Value a, Value b) { return trace(Op::mul, a, b); }
Value operator/(Value a, Value b) { return trace(Op::div, a, b); }
Value operator-(Value a) { return trace(Op::neg, a); }
Value quotient(Value a, Value b) { return trace(Op::quotient, a, b); }
Value operator%(Value a, Value b) { return trace(Op::remainder, a, b); }

Value operator<(Value a, Value b) { return trace(Op::less, a, b); }
Value operator<=(Value a, Value b) { return trace(Op::less_equal, a, b); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }
Value operator==(Value a, Value b) { return trace(Op::equal, a, b); }
Value operator!=(Value a, Value b) { return trace(Op::not_equal, a, b); }
Value operator&&(Value a, Value b) { return minimum(truth(a), truth(b)); }
Value operator||(Value a, Value b) { return maximum(truth(a), truth(b)); }
Value operator!(Value a) { return a == truth(0); }
Value is_nan(Value a) { return trace(Op::not_equal, a, a); }

Value select(Value condition, Value if_true, Value if_false) {
  return trace(Op::select, condition, if_true, if_false);
}

Value maximum(Value a, Value b) { return trace(Op::maximum, a, b); }
Value minimum(Value a, Value b) { return trace(Op::minimum, a, b); }

Value abs(Value a) { return trace(Op::abs, a); }
Value floor(Value a) { return trace(Op::floor, a); }
Value sqrt(Value a) { return trace(Op::sqrt, a); }
Value pow(Value a, Value b) { return trace(Op::pow, a, b); }
Value exp(Value a) { return trace(Op::exp, a); }
Value expm1(Value a) { return trace(Op::expm1, a); }
Value log(Value a) { return trace(Op::log, a); }
Value log1p(Value a) { return trace(Op::log1p, a); }
Value tanh(Value a) { return trace(Op::tanh, a); }
Value sigmoid(Value a) { return 1 / (1 + exp(-to_real(a))); }
Value softplus(Value a) { return maximum(a, 0) + log1p(exp(-abs(a))); }
Value sin(Value a) { return trace(Op::sin, a); }
Value cos(Value a) { return trace(Op::cos, a); }
Value erf(Value a) { return trace(Op::erf, a); }
Value erfc(Value a) { return trace(Op::erfc, a); }

Value to_real(Value a) { return to_kind(a, Kind::real); }
Value to_integer(Value a) { return to_kind(a, Kind::integer); }

Value round_like(Value a, Value input) {
  const ir::Instruction model = Tracer::program().code[Tracer::instruction_of(input)];
  if (model.op != Op::input) fail("round_like needs one of the formula's arguments as its model");
  ir::Instruction rounding = instruction(Op::round_like, a);
  rounding.number = model.number;
  return Tracer::append(rounding);
}

Value index_in_row() { return trace(Op::index_in_row); }
Value row_size() { return trace(Op::row_size); }
Value sum(Value a) { return trace(Op::sum, a); }
Value mean(Value a) { return sum(a) / row_size(); }
Value max(Value a) { return trace(Op::max, a); }
Value min(Value a) { return trace(Op::min, a); }

void require(Value condition, std::string_view message, Value shown) {
  std::vector<std::string>& messages = Tracer::program().messages;
  ir::Instruction check = instruction(Op::require, condition, shown);
  check.number = static_cast<int>(messages.size());
  messages.emplace_back(message);
  Tracer::append(check);
}

}  // namespace spool
