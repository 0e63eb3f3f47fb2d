#pragma once

// A tensor that is taken by value, or as a `Term`, may be overwritten by the result if it was moved
// in and nothing else holds it.

#include <limits>

#include "spool/core/tensor/scalar.h"
#include "spool/core/tensor/tensor.h"
#include "spool/layers/axis_options.h"

namespace spool {

Tensor relu(Tensor x);
Tensor sigmoid(Tensor x);
Tensor tanh(Tensor x);
Tensor softplus(Tensor x);
Tensor silu(Tensor x);

enum class GeluApproximation : std::uint8_t { none, tanh };
struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;
};
Tensor gelu(Tensor x, const GeluOptions& options = {});

/// The settings of `leaky_relu`.
struct LeakyReluOptions {
  double negative_slope = 0.01;  ///< the factor of what is not positive
};
/// x where it is positive, and a fraction of x elsewhere.
Tensor leaky_relu(Tensor x, const LeakyReluOptions& options = {});
/// `leaky_relu` with slopes to learn: `weight` has one, or one for each channel of [N, C, ...].
Tensor prelu(Tensor x, const Tensor& weight);

/// The settings of `elu`.
struct EluOptions {
  double alpha = 1;  ///< the result tends to minus this
};
/// x where it is positive, and alpha (exp(x) - 1) elsewhere.
Tensor elu(Tensor x, const EluOptions& options = {});
/// `elu`, scaled so that it keeps a mean of 0 and a variance of 1.
Tensor selu(const Tensor& x);
/// x tanh(softplus(x))
Tensor mish(Tensor x);
/// x clamp(x + 3, 0, 6) / 6
Tensor hardswish(Tensor x);
/// log(sigmoid(x)), also where the sigmoid underflows.
Tensor log_sigmoid(const Tensor& x);
/// The first half of an axis, times the sigmoid of the second half.
Tensor glu(const Tensor& x, const AxisOptions& options = {});

struct SignedSqrtOptions {
  double eps = 1e-4;
};
Tensor signed_sqrt(Tensor x, const SignedSqrtOptions& options = {});

enum class SumType : std::uint8_t { sum_v1, sum_v2 };
enum class ActType : std::uint8_t { act_v1, act_v2 };
struct ShiftReluOptions {
  SumType sum_type = SumType::sum_v1;
  ActType act_type = ActType::act_v1;
  double slope = 0;
  double shift = 0;
  double range = 0;
};
Tensor shift_relu(Tensor x, const ShiftReluOptions& options = {});

struct DropoutOptions {
  double p = 0.5;
};
Tensor dropout(Tensor x, const DropoutOptions& options = {});

Tensor exp(Tensor x);
Tensor log(Tensor x);
Tensor log1p(Tensor x);
Tensor sqrt(Tensor x);
Tensor abs(Tensor x);
Tensor sin(Tensor x);
Tensor cos(Tensor x);
Tensor neg(Tensor x);
inline Tensor operator-(Tensor x) { return neg(std::move(x)); }

/// 1 / sqrt(x)
Tensor rsqrt(const Tensor& x);
/// exp(x) - 1, accurate near 0.
Tensor expm1(Tensor x);
/// The logarithm to the base 2.
Tensor log2(const Tensor& x);
/// The logarithm to the base 10.
Tensor log10(const Tensor& x);
/// log(x / (1 - x)), which undoes `sigmoid`.
Tensor logit(const Tensor& x);
/// The error function.
Tensor erf(Tensor x);
/// 1 - erf(x), accurate for large x.
Tensor erfc(Tensor x);
/// The logarithm of the absolute value of the gamma function.
Tensor lgamma(Tensor x);
/// The derivative of `lgamma`.
Tensor digamma(Tensor x);

/// The tangent, of radians.
Tensor tan(const Tensor& x);
/// The inverse of `sin`, from -pi / 2 to pi / 2.
Tensor asin(const Tensor& x);
/// The inverse of `cos`, from 0 to pi.
Tensor acos(const Tensor& x);
/// The inverse of `tan`, from -pi / 2 to pi / 2.
Tensor atan(const Tensor& x);
/// The hyperbolic sine.
Tensor sinh(Tensor x);
/// The hyperbolic cosine.
Tensor cosh(const Tensor& x);
/// The inverse of `sinh`.
Tensor asinh(Tensor x);
/// The inverse of `cosh`, from 0 up.
Tensor acosh(const Tensor& x);
/// The inverse of `tanh`.
Tensor atanh(const Tensor& x);

// No gradient passes through these five, and they keep the dtype.

/// Rounds down.
Tensor floor(Tensor x);
/// Rounds up.
Tensor ceil(Tensor x);
/// Rounds toward zero.
Tensor trunc(Tensor x);
/// Rounds to the nearest whole number, and halves to the even one.
Tensor round(Tensor x);
/// -1, 0 or 1. NaN gives 0.
Tensor sign(const Tensor& x);

/// Whether each element is NaN, as bool.
Tensor isnan(const Tensor& x);
/// Whether each element is plus or minus infinity, as bool.
Tensor isinf(const Tensor& x);
/// Whether each element is neither NaN nor infinite, as bool.
Tensor isfinite(const Tensor& x);

/// What `nan_to_num` puts in.
struct NanToNumOptions {
  double nan = 0;                                            ///< for NaN
  double posinf = std::numeric_limits<double>::infinity();   ///< at most the dtype's largest
  double neginf = -std::numeric_limits<double>::infinity();  ///< at least the dtype's lowest
};
/// `x` with finite numbers in place of NaN and the infinities.
Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

struct ClampOptions {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
};
Tensor clamp(Tensor x, const ClampOptions& options);

Tensor cast(const Tensor& x, DType dtype);
/// The same elements, through which no gradient passes.
Tensor detach(const Tensor& x);

namespace detail {
class TermPair;
Tensor lerp_by_number(Tensor start, Tensor end, double weight);
}  // namespace detail

/// An argument that is a tensor or a number. Like a string_view, it only refers to the tensor.
class Term {
 public:
  Term(const Tensor& tensor) : tensor_(&tensor) {}
  Term(Tensor&& tensor) : tensor_(&tensor), moved_(&tensor) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Term(T number) : number_(number) {}

 private:
  friend class detail::TermPair;

  const Tensor* tensor_ = nullptr;
  Tensor* moved_ = nullptr;
  Scalar number_;
};

// These broadcast as NumPy does, and promote dtypes as PyTorch does.

Tensor add(const Term& a, const Term& b);
Tensor sub(const Term& a, const Term& b);
Tensor mul(const Term& a, const Term& b);
Tensor div(const Term& a, const Term& b);
Tensor pow(const Term& a, const Term& b);
Tensor maximum(const Term& a, const Term& b);
Tensor minimum(const Term& a, const Term& b);
inline Tensor operator+(const Term& a, const Term& b) { return add(a, b); }
inline Tensor operator-(const Term& a, const Term& b) { return sub(a, b); }
inline Tensor operator*(const Term& a, const Term& b) { return mul(a, b); }
inline Tensor operator/(const Term& a, const Term& b) { return div(a, b); }

/// What is left of `a` after dividing by `b` and rounding down, so it has the sign of `b`.
Tensor remainder(const Term& a, const Term& b);
/// `remainder`, as in Python. The `%` of C++ is `fmod`.
inline Tensor operator%(const Term& a, const Term& b) { return remainder(a, b); }
/// What is left of `a` after dividing by `b` and rounding toward zero, so it has the sign of `a`.
Tensor fmod(const Tensor& a, const Term& b);
/// The angle of the point (x, y), from -pi to pi.
Tensor atan2(const Term& y, const Term& x);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(const Term& a, const Term& b);
/// sqrt(a^2 + b^2), without overflow.
Tensor hypot(const Tensor& a, const Tensor& b);
/// x log(y), or 0 where x is 0 and y is not NaN.
Tensor xlogy(const Tensor& x, const Tensor& y);

Tensor operator==(const Term& a, const Term& b);
Tensor operator!=(const Term& a, const Term& b);
Tensor operator<(const Term& a, const Term& b);
Tensor operator<=(const Term& a, const Term& b);
Tensor operator>(const Term& a, const Term& b);
Tensor operator>=(const Term& a, const Term& b);

/// Whether both are other than 0, as bool.
Tensor logical_and(const Tensor& a, const Tensor& b);
/// Whether at least one is other than 0, as bool.
Tensor logical_or(const Tensor& a, const Tensor& b);
/// Whether exactly one is other than 0, as bool.
Tensor logical_xor(const Tensor& a, const Tensor& b);
/// Whether each element is 0, as bool.
Tensor logical_not(const Tensor& x);
/// `logical_and` of two masks. It refuses other dtypes, where one would expect it to work on bits.
Tensor operator&(const Tensor& a, const Tensor& b);
/// `logical_or` of two masks, likewise.
Tensor operator|(const Tensor& a, const Tensor& b);
/// `logical_xor` of two masks, likewise.
Tensor operator^(const Tensor& a, const Tensor& b);
/// `logical_not`. To ask whether a tensor exists, call `defined()`.
Tensor operator!(const Tensor& x);

Tensor where(const Tensor& condition, const Term& if_true, const Term& if_false);

/// (1 - weight) * start + weight * end
Tensor lerp(Tensor start, Tensor end, const Tensor& weight);
/// The same with one weight for all elements.
template <class Number>
  requires std::is_arithmetic_v<Number>
Tensor lerp(Tensor start, Tensor end, Number weight) {
  return detail::lerp_by_number(std::move(start), std::move(end), static_cast<double>(weight));
}
/// memory * (1 - weight * erase) + weight * add
Tensor erase_and_add(Tensor memory, const Tensor& weight, const Tensor& erase, const Tensor& add);

}  // namespace spool
