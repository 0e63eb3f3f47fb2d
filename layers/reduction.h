#pragma once

#include <concepts>

#include "spool/core/tensor/axes.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

namespace detail {

/// A bool that warns when it is given an integer. `sum(x, {0, 1})` looks like two axes, but sets
/// `axis` to 0 and `keepdims` to 1.
class Keepdims {
 public:
  Keepdims() = default;
  template <std::convertible_to<bool> T>
  constexpr Keepdims(const T& value) : value_(value) {}
  template <std::integral T>
    requires(!std::same_as<T, bool> && std::convertible_to<T, bool>)
  [[deprecated("this number sets keepdims, a bool; for several axes, write {.axis = {0, 1}}")]]
  constexpr Keepdims(const T& number)
      : value_(number != 0) {
    if (number != T{value_})
      fail("keepdims cannot be {0}; for several axes, write {{.axis = {{..., {0}}}}}", number);
  }

  constexpr operator bool&() { return value_; }
  constexpr operator const bool&() const { return value_; }

 private:
  bool value_ = false;
};

}  // namespace detail

/// Which axes a reduction covers.
struct ReduceOptions {
  Axes axis{};                        ///< one, several as `{0, 2}`, or by default all
  detail::Keepdims keepdims = false;  ///< leaves them in the shape, with size 1
};

/// The sum, added pairwise. Of integers or bool it is i64.
Tensor sum(const Tensor& x, const ReduceOptions& options = {});
/// The arithmetic mean.
Tensor mean(const Tensor& x, const ReduceOptions& options = {});
/// The largest value, or NaN if there is one. Ties share the gradient evenly.
Tensor max(const Tensor& x, const ReduceOptions& options = {});
/// The smallest value, likewise.
Tensor min(const Tensor& x, const ReduceOptions& options = {});
/// The i64 position of the first largest value. Several axes count in row-major order.
Tensor argmax(const Tensor& x, const ReduceOptions& options = {});
/// The position of the first smallest value, likewise.
Tensor argmin(const Tensor& x, const ReduceOptions& options = {});
/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});
/// The Euclidean length, with gradient 0 at the zero vector. `vector_norm` has the other norms.
Tensor norm(const Tensor& x, const ReduceOptions& options = {});

/// The settings of `var` and `std_dev`.
struct VarOptions {
  Axes axis{};                        ///< one, several as `{0, 2}`, or by default all
  detail::Keepdims keepdims = false;  ///< leaves them in the shape, with size 1
  std::int64_t correction = 1;        ///< it divides by the number of elements less this
};
/// The variance.
Tensor var(const Tensor& x, const VarOptions& options = {});

/// The square root of `var`, with gradient 0 where all elements are equal.
Tensor std_dev(const Tensor& x, const VarOptions& options = {});

/// The product. Of integers or bool it is i64.
Tensor prod(const Tensor& x, const ReduceOptions& options = {});
/// Whether any element is other than 0, as bool.
Tensor any(const Tensor& x, const ReduceOptions& options = {});
/// Whether every element is other than 0, as bool.
Tensor all(const Tensor& x, const ReduceOptions& options = {});
/// The middle value, or the lower of two, or NaN if there is one.
Tensor median(const Tensor& x, const ReduceOptions& options = {});

/// The settings of `vector_norm`.
struct VectorNormOptions {
  double p = 2;  ///< infinity gives the largest size, and 0 counts the elements that are not 0
  Axes axis{};   ///< one, several as `{0, 2}`, or by default all
  detail::Keepdims keepdims = false;  ///< leaves them in the shape, with size 1
};
/// The p-norm, sum(|x|^p)^(1 / p).
Tensor vector_norm(const Tensor& x, const VectorNormOptions& options = {});

/// The settings of `normalize`.
struct NormalizeOptions {
  double p = 2;        ///< of the norm
  Axes axis = 1;       ///< of a vector
  double eps = 1e-12;  ///< the least that it divides by
};
/// Each vector over its p-norm.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

/// The settings of `cdist`.
struct CdistOptions {
  double p = 2;  ///< of the norm, from 0 to infinity
};
/// lhs [..., P, D], rhs [..., R, D] -> [..., P, R]: the distance between each pair of rows.
Tensor cdist(const Tensor& lhs, const Tensor& rhs, const CdistOptions& options = {});

/// The products so far. Of integers or bool they are i64.
Tensor cumprod(const Tensor& x, int axis);
/// log(cumsum(exp(x))), without overflow.
Tensor logcumsumexp(const Tensor& x, int axis);
/// Each element along `axis` less the one before it, `times` over. Each makes the axis one shorter.
Tensor diff(const Tensor& x, int times = 1, int axis = -1);

/// The sums so far.
Tensor cumsum(const Tensor& x, int axis);

/// The sum of `lhs * rhs` along one axis, without storing the product.
Tensor prod_sum(const Tensor& lhs, const Tensor& rhs, int dot_dim);

}  // namespace spool

// Deriving from the formatter of bool would link only where <fmt/format.h> is included.
template <>
struct fmt::formatter<spool::detail::Keepdims> : spool::detail::TensorFormatter {
  template <class T>
  auto format(const T& keepdims, fmt::format_context& context) const {
    const bool value = keepdims;
    return fmt::format_to(context.out(), fmt::runtime(fmt::format("{{:{}}}", specification)),
                          value);
  }
};
