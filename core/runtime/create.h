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

/// For `borrow`.
struct BorrowOptions {
  /// In elements; by default row-major, with no memory left over. The memory starts with the
  /// element at the lowest address, which is not the first if a stride is negative.
  std::optional<Strides> strides{};
  /// For memory that is given as bytes, or as a type that Spool does not know, such as a half type.
  std::optional<DType> dtype{};
  /// Is kept until the last tensor over the memory is gone, which may be on any thread.
  std::shared_ptr<const void> owner{};
};

namespace detail {

/// Memory that is offered to `borrow`.
struct Lent {
  const void* start;
  std::int64_t bytes;
  std::int64_t item_size;
  std::optional<DType> dtype;  // if the items are of a type that has one
  bool is_const;
};
Tensor borrow_host(const Lent& memory, const Shape& shape, const BorrowOptions& options);

Tensor from_host(const void* values, std::int64_t count, const Shape& shape,
                 const TensorOptions& options);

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

/// A host tensor over the caller's memory. Unless it is given an owner, the memory must outlive it,
/// its views and any tape that keeps it. Spool writes there only when told to, as by `assign`, and
/// refuses that if the memory is const.
template <class T, std::size_t Extent>
  requires std::is_trivially_copyable_v<T>
Tensor borrow(std::span<T, Extent> values, const Shape& shape, const BorrowOptions& options = {}) {
  detail::Lent memory{values.data(), static_cast<std::int64_t>(values.size_bytes()), sizeof(T),
                      std::nullopt, std::is_const_v<T>};
  if constexpr (Element<std::remove_const_t<T>>) memory.dtype = dtype_of<std::remove_const_t<T>>();
  return detail::borrow_host(memory, shape, options);
}

}  // namespace spool
