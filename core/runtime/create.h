#pragma once

#include <initializer_list>
#include <iterator>
#include <optional>

#include "spool/core/tensor/scalar.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// The dtype and the device of a new tensor.
struct TensorOptions {
  DType dtype = DType::f32;        ///< of its elements
  std::optional<Device> device{};  ///< by default, the current runtime's
};

/// The dtype and device of `model`.
TensorOptions options_of(const Tensor& model);

/// With whatever its memory held before.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
/// With `value` in every element.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
/// With 0 in every element.
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
/// With 1 in every element.
Tensor ones(const Shape& shape, const TensorOptions& options = {});

/// 0, 1, ..., `count` - 1.
Tensor arange(std::int64_t count, const TensorOptions& options = {.dtype = DType::i64});

namespace detail {

Tensor from_host(const void* values, std::int64_t count, const Shape& shape,
                 const TensorOptions& options);
Tensor borrow_host(void* values, std::int64_t count, const Shape& shape, DType dtype);

template <class Values>
using ElementOf = std::remove_cvref_t<decltype(*std::data(std::declval<Values&>()))>;

}  // namespace detail

/// A copy of a vector, array or span, read in row-major order, with the dtype of its elements.
template <class Values>
Tensor from_values(const Values& values, const Shape& shape) {
  return detail::from_host(std::data(values), std::ssize(values), shape,
                           {.dtype = dtype_of<detail::ElementOf<Values>>()});
}

/// The same, with one axis.
template <class Values>
Tensor from_values(const Values& values) {
  return from_values(values, {std::ssize(values)});
}

template <Element T>
Tensor from_values(std::initializer_list<T> values, const Shape& shape) {
  return from_values(std::span(values), shape);
}

template <Element T>
Tensor from_values(std::initializer_list<T> values) {
  return from_values(std::span(values));
}

/// A host tensor over the caller's memory, which must outlive it, its views and any tape that
/// keeps it. Spool writes to that memory only through `assign`.
template <Element T, std::size_t Extent>
Tensor borrow(std::span<T, Extent> values, const Shape& shape) {
  return detail::borrow_host(values.data(), std::ssize(values), shape, dtype_of<T>());
}

}  // namespace spool
