#pragma once

#include <initializer_list>
#include <span>

#include "spool/core/tensor/scalar.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// An input of a formula: a tensor, or a number that may change between calls.
/// Like a string_view, it only refers to the tensor.
class Operand {
 public:
  constexpr Operand() = default;
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Scalar number) : number_(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  /// The value, if it is not a tensor.
  const Scalar& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

/// What to do with a result.
enum class Request : std::uint8_t {
  skip,   ///< it is not wanted
  write,  ///< it replaces what the tensor holds
  add,    ///< it is added to that
};

/// Where a result goes, and how. Like a string_view, it only refers to the tensor.
class Destination {
 public:
  constexpr Destination() = default;
  Destination(const Tensor& tensor, Request request = Request::write)
      : tensor_(&tensor), request_(request) {}

  /// Where the result goes.
  const Tensor& tensor() const { return *tensor_; }
  /// What to do with it there.
  Request request() const { return request_; }
  /// Whether the result is not wanted.
  bool is_skipped() const { return request_ == Request::skip; }

  /// The same request, for a view of this destination's tensor.
  Destination with(const Tensor& view) const { return {view, request_}; }

 private:
  const Tensor* tensor_ = nullptr;
  Request request_ = Request::skip;
};

/// An argument that is a braced list, or a vector, array or span.
template <class T>
class List : public std::span<const T> {
 public:
  constexpr List() = default;
  constexpr List(std::initializer_list<T> items)
      : std::span<const T>(items.begin(), items.size()) {}
  template <class Items>
    requires std::is_convertible_v<const Items&, std::span<const T>>
  constexpr List(const Items& items) : std::span<const T>(items) {}
};

}  // namespace spool
