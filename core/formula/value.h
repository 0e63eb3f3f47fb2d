#pragma once

#include <string_view>
#include <type_traits>
#include <vector>

#include "spool/core/tensor/scalar.h"

namespace spool {

namespace detail {
class ProgramBuilder;
}

/// One element, while a `Formula` is being written down: arithmetic on it records instructions.
/// It is real, integer or boolean, as its operand is; mixed kinds take the wider one.
class Value {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T constant) : Value(Scalar(constant)) {}

 private:
  friend class detail::ProgramBuilder;
  Value() = default;
  explicit Value(Scalar constant);

  int instruction_ = -1;
};

/// What a formula with several outputs returns.
using Values = std::vector<Value>;

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
/// Always real.
Value operator/(Value a, Value b);
Value operator-(Value a);
/// Integer division that rounds down, and what it leaves. Both are 0 for a zero divisor.
Value quotient(Value a, Value b);
Value operator%(Value a, Value b);

Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator&&(Value a, Value b);
Value operator||(Value a, Value b);
Value operator!(Value a);
Value is_nan(Value a);

/// Both sides are computed, and the one not chosen may be NaN or infinite.
Value select(Value condition, Value if_true, Value if_false);

/// NaN if either is.
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);

Value abs(Value a);
Value floor(Value a);
Value sqrt(Value a);
Value pow(Value a, Value b);
Value exp(Value a);
Value expm1(Value a);
Value log(Value a);
Value log1p(Value a);
Value tanh(Value a);
Value sigmoid(Value a);
Value softplus(Value a);
Value sin(Value a);
Value cos(Value a);
Value erf(Value a);
Value erfc(Value a);

Value to_real(Value a);
/// Rounds toward zero and saturates; NaN gives 0.
Value to_integer(Value a);
/// `a` rounded to the dtype of the operand `input`, which must be one of the formula's arguments.
Value round_like(Value a, Value input);

// A row is the elements that differ only along the axes that the call names as `along`.

/// The element's position in its row, in row-major order.
Value index_in_row();
Value row_size();
Value sum(Value a);
Value mean(Value a);
Value max(Value a);
Value min(Value a);

/// Makes the call throw if `condition` is false anywhere. The error names the first such row, or
/// element if the formula has no rows; `{}` in the message stands for `shown`.
void require(Value condition, std::string_view message, Value shown = 0);

}  // namespace spool
