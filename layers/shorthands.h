#pragma once

// Shorter ways to write what other headers offer. All are templates, so that a program's own
// function of the same form is preferred, and so that braces never stand for a `DType`.

#include <concepts>
#include <iosfwd>

#include "spool/core/runtime/random.h"
#include "spool/layers/elementwise.h"

namespace spool {

/// With only a dtype, as in `zeros({2, 3}, DType::f64)`.
template <std::same_as<DType> D>
Tensor zeros(const Shape& shape, D dtype) {
  return zeros(shape, TensorOptions{dtype});
}
/// With only a dtype.
template <std::same_as<DType> D>
Tensor ones(const Shape& shape, D dtype) {
  return ones(shape, TensorOptions{dtype});
}
/// With only a dtype.
template <std::same_as<DType> D>
Tensor empty(const Shape& shape, D dtype) {
  return empty(shape, TensorOptions{dtype});
}
/// With only a dtype.
template <std::same_as<DType> D>
Tensor full(const Shape& shape, Scalar value, D dtype) {
  return full(shape, value, TensorOptions{dtype});
}
/// With only a dtype.
template <std::same_as<DType> D>
Tensor arange(std::int64_t count, D dtype) {
  return arange(count, TensorOptions{dtype});
}

/// With mean 0 and deviation 1, as in `normal({2, 3}, {.dtype = DType::f64})`.
template <class = void>
Tensor normal(const Shape& shape, const TensorOptions& options) {
  return normal(shape, 0, 1, options);
}
template <std::same_as<DType> D>
Tensor normal(const Shape& shape, D dtype) {
  return normal(shape, 0, 1, {dtype});
}
/// From 0 up to but not including 1.
template <class = void>
Tensor uniform(const Shape& shape, const TensorOptions& options) {
  return uniform(shape, 0, 1, options);
}
template <std::same_as<DType> D>
Tensor uniform(const Shape& shape, D dtype) {
  return uniform(shape, 0, 1, {dtype});
}

namespace detail {

inline Tensor& rebind(Tensor& x, Tensor (*operation)(const Term&, const Term&), const Term& y,
                      char sign) {
  if (fields(x).is_parameter) {
    fail(
        "{0}= would bind a parameter's handle to another tensor; write p.assign(p {0} y) to change "
        "its elements, or Tensor z = p {0} y",
        sign);
  }
  return x = operation(x, y);
}

}  // namespace detail

/// `x += y` means `x = x + y`, so it is recorded, and other handles to the old `x` keep their
/// values. On a parameter it is an error: use `assign`.
template <class = void>
Tensor& operator+=(Tensor& x, const Term& y) {
  return detail::rebind(x, add, y, '+');
}
/// `x = x - y`, as for `+=`.
template <class = void>
Tensor& operator-=(Tensor& x, const Term& y) {
  return detail::rebind(x, sub, y, '-');
}
/// `x = x * y`, as for `+=`.
template <class = void>
Tensor& operator*=(Tensor& x, const Term& y) {
  return detail::rebind(x, mul, y, '*');
}
/// `x = x / y`, as for `+=`.
template <class = void>
Tensor& operator/=(Tensor& x, const Term& y) {
  return detail::rebind(x, div, y, '/');
}

/// Writes its `to_string`.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             const Tensor& x) {
  return stream << to_string(x);
}
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             const Shape& shape) {
  return stream << to_string(shape);
}
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             DType dtype) {
  return stream << to_string(dtype);
}
template <class Traits, std::same_as<Device> D>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             const D& device) {
  return stream << to_string(device);
}

}  // namespace spool
