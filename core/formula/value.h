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

/// The sum.
Value operator+(Value a, Value b);
/// The difference, or with one argument the negative.
Value operator-(Value a, Value b);
/// The product.
Value operator*(Value a, Value b);
/// Always real.
Value operator/(Value a, Value b);
Value operator-(Value a);
/// Integer division that rounds down, and what it leaves. Both are 0 for a zero divisor.
Value quotient(Value a, Value b);
/// What `quotient` leaves, with the sign of `b`.
Value operator%(Value a, Value b);

/// Whether `a` is less than `b`.
Value operator<(Value a, Value b);
/// Whether `a` is at most `b`.
Value operator<=(Value a, Value b);
/// Whether `a` is greater than `b`.
Value operator>(Value a, Value b);
/// Whether `a` is at least `b`.
Value operator>=(Value a, Value b);
/// Whether they are equal, which NaN never is.
Value operator==(Value a, Value b);
/// Whether they differ.
Value operator!=(Value a, Value b);
/// Whether both are true. Both are computed.
Value operator&&(Value a, Value b);
/// Whether either is true. Both are computed.
Value operator||(Value a, Value b);
/// Whether `a` is false.
Value operator!(Value a);
/// Whether `a` is NaN.
Value is_nan(Value a);

/// Both sides are computed, and the one not chosen may be NaN or infinite.
Value select(Value condition, Value if_true, Value if_false);

/// NaN if either is.
Value maximum(Value a, Value b);
/// The lesser; NaN if either is.
Value minimum(Value a, Value b);

/// The size, without the sign.
Value abs(Value a);
/// The greatest whole number that is at most `a`.
Value floor(Value a);
/// The square root.
Value sqrt(Value a);
/// `a` to the power `b`.
Value pow(Value a, Value b);
/// e to the power `a`.
Value exp(Value a);
/// exp(a) - 1, exact also near 0.
Value expm1(Value a);
/// The natural logarithm.
Value log(Value a);
/// log(1 + a), exact also near 0.
Value log1p(Value a);
/// The hyperbolic tangent.
Value tanh(Value a);
/// 1 / (1 + exp(-a))
Value sigmoid(Value a);
/// log(1 + exp(a)), which does not overflow.
Value softplus(Value a);
/// The sine, of radians.
Value sin(Value a);
/// The cosine, of radians.
Value cos(Value a);
/// Gauss's error function.
Value erf(Value a);
/// 1 - erf(a), exact also for a large `a`.
Value erfc(Value a);

/// An integer or a boolean as a real.
Value to_real(Value a);
/// Rounds toward zero and saturates; NaN gives 0.
Value to_integer(Value a);
/// `a` rounded to the dtype of the operand `input`, which must be one of the formula's arguments.
Value round_like(Value a, Value input);

// A row is the elements that differ only along the axes that the call names as `along`.

/// The element's position in its row, in row-major order.
Value index_in_row();
/// The number of elements in a row.
Value row_size();
/// The sum over the row.
Value sum(Value a);
/// The mean over the row.
Value mean(Value a);
/// The greatest in the row; NaN if any is.
Value max(Value a);
/// The least in the row; NaN if any is.
Value min(Value a);

/// Makes the call throw if `condition` is false anywhere. The error names the first such row, or
/// element if the formula has no rows; `{}` in the message stands for `shown`.
void require(Value condition, std::string_view message, Value shown = 0);

}  // namespace spool
