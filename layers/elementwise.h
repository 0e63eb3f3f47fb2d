#pragma once

// A tensor that is taken by value, or as a `Term`, may be overwritten by the result if it was moved
// in and nothing else holds it.

#include <limits>

#include "spool/core/tensor/scalar.h"
#include "spool/core/tensor/tensor.h"
#include "spool/layers/axis_options.h"

namespace spool {

/// max(x, 0)
Tensor relu(Tensor x);
/// 1 / (1 + exp(-x))
Tensor sigmoid(Tensor x);
/// The hyperbolic tangent.
Tensor tanh(Tensor x);
/// log(1 + exp(x)), without overflow.
Tensor softplus(Tensor x);
/// x sigmoid(x)
Tensor silu(Tensor x);

/// How `gelu` finds its probability.
enum class GeluApproximation : std::uint8_t {
  none,  ///< by the error function
  tanh,  ///< by the cheaper form that GPT-2 uses
};
/// The settings of `gelu`.
struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;  ///< whether it is exact
};
/// x times the probability that a standard normal is below x.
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

/// The settings of `signed_sqrt`.
struct SignedSqrtOptions {
  double eps = 1e-4;  ///< the square of the width of the smooth part
};
/// sign(x) sqrt(|x|), made smooth through 0 so that its gradient is bounded.
Tensor signed_sqrt(Tensor x, const SignedSqrtOptions& options = {});

/// What `shift_relu` takes as one group of elements.
enum class SumType : std::uint8_t {
  sum_v1,  ///< an item of the batch
  sum_v2,  ///< one channel of an item
};
/// Which activation `shift_relu` applies.
enum class ActType : std::uint8_t {
  act_v1,  ///< bends at the shift, with `slope` below it
  act_v2,  ///< adds the shift, and then is `relu`
};
/// The settings of `shift_relu`.
struct ShiftReluOptions {
  SumType sum_type = SumType::sum_v1;  ///< which elements share a shift
  ActType act_type = ActType::act_v1;  ///< the activation
  double slope = 0;                    ///< the gradient below the shift
  double shift = 0;                    ///< the shift outside training
  double range = 0;                    ///< of the shift's random part, in training
};
/// A ReLU with a shift for each group of elements; the layer reference has its formulas.
Tensor shift_relu(Tensor x, const ShiftReluOptions& options = {});

/// The settings of `dropout`.
struct DropoutOptions {
  double p = 0.5;  ///< the probability of dropping an element
};
/// In training, zeroes each element with probability p, and scales the others by 1 / (1 - p).
Tensor dropout(Tensor x, const DropoutOptions& options = {});

/// e to the power x.
Tensor exp(Tensor x);
/// The natural logarithm.
Tensor log(Tensor x);
/// log(1 + x), accurate near 0.
Tensor log1p(Tensor x);
/// The square root.
Tensor sqrt(Tensor x);
/// |x|, with gradient 0 at 0.
Tensor abs(Tensor x);
/// The sine, of radians.
Tensor sin(Tensor x);
/// The cosine, of radians.
Tensor cos(Tensor x);
/// -x
Tensor neg(Tensor x);
/// `neg`, or `sub` between two terms.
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

/// The settings of `clamp`.
struct ClampOptions {
  double min = -std::numeric_limits<double>::infinity();  ///< the lower bound
  double max = std::numeric_limits<double>::infinity();   ///< the upper bound
};
/// x, kept between two bounds. The gradient passes on the bounds too.
Tensor clamp(Tensor x, const ClampOptions& options);

/// The values in another dtype. Reals round to nearest, or toward zero for an integer dtype.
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

/// a + b
Tensor add(const Term& a, const Term& b);
/// a - b
Tensor sub(const Term& a, const Term& b);
/// a times b.
Tensor mul(const Term& a, const Term& b);
/// a / b, a real also for integers.
Tensor div(const Term& a, const Term& b);
/// a to the power b.
Tensor pow(const Term& a, const Term& b);
/// The larger of the two, or NaN if either is. A tie shares the gradient.
Tensor maximum(const Term& a, const Term& b);
/// The smaller of the two, likewise.
Tensor minimum(const Term& a, const Term& b);
/// `add`
inline Tensor operator+(const Term& a, const Term& b) { return add(a, b); }
inline Tensor operator-(const Term& a, const Term& b) { return sub(a, b); }
/// `mul`
inline Tensor operator*(const Term& a, const Term& b) { return mul(a, b); }
/// `div`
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

/// Where the two are equal, as bool.
Tensor operator==(const Term& a, const Term& b);
/// Where they differ, as bool.
Tensor operator!=(const Term& a, const Term& b);
/// Where a is less than b, as bool.
Tensor operator<(const Term& a, const Term& b);
/// Where a is at most b, as bool.
Tensor operator<=(const Term& a, const Term& b);
/// Where a is greater than b, as bool.
Tensor operator>(const Term& a, const Term& b);
/// Where a is at least b, as bool.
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

/// Each element from one of the two, as the bool `condition` says. All three broadcast.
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
