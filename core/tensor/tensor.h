#pragma once

#include <span>
#include <string>
#include <vector>

#include "spool/core/tensor/dtype.h"
#include "spool/core/tensor/shape.h"
#include "spool/core/tensor/storage.h"

namespace spool {

class Subscript;
class Tensor;

namespace detail {

/// Which tape made a tensor, and the tensor's number there. To any other tape it is a constant.
struct Origin {
  std::uint64_t serial = 0;
  std::size_t number = 0;
};

struct TensorFields {
  TensorFields() = default;
  TensorFields(const Shape& sizes, const Strides& steps, DType type, bool is_defined)
      : dtype(type), defined(is_defined), shape(sizes), strides(steps) {}

  StorageRef storage;
  std::int64_t offset = 0;  // in bytes
  Origin origin;
  DType dtype = DType::f32;
  bool defined = false;
  bool is_parameter = false;
  Shape shape;
  Strides strides;
};

TensorFields& fields(Tensor& tensor);
/// A tensor of the same layout, without data.
Tensor without_data(const Tensor& tensor);
const TensorFields& fields(const Tensor& tensor);

}  // namespace detail

/// A handle to an array. Copies and views share the elements.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none".
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): so that `{}` zeroes nothing twice
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  /// Makes this handle refer to another tensor. It changes no element: `assign` does that.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  [[deprecated("this only rebinds a temporary handle; to write its elements, call .assign(y)")]]
  Tensor& operator=(const Tensor& other) && {
    return *this = other;
  }

  /// False for the tensor that stands for "none".
  bool defined() const { return fields_.defined; }
  /// False for a tensor that has only a shape and a dtype.
  bool has_data() const { return static_cast<bool>(fields_.storage); }

  /// The type of its elements.
  DType dtype() const { return fields_.dtype; }
  /// The size of each axis.
  const Shape& shape() const& { return fields_.shape; }
  /// The step between neighbours along each axis, in elements.
  const Strides& strides() const& { return fields_.strides; }
  // Of a temporary they are copies, so that a loop over `f(x).shape()` is safe.
  Shape shape() const&& { return fields_.shape; }
  Strides strides() const&& { return fields_.strides; }
  /// The number of axes.
  int rank() const { return shape().rank(); }
  /// The size of one axis; a negative one counts from the end.
  std::int64_t size(int axis) const { return shape()[resolve_axis(axis, shape())]; }
  /// The number of elements.
  std::int64_t count() const { return shape().count(); }
  /// Where its elements are.
  const Device& device() const { return storage().device; }

  /// Whether the elements lie in row-major order without gaps.
  bool is_contiguous() const;

  /// The first element's address on the device. Writes through it escape the tape's checks.
  void* address() const {
    if (storage().name != 0 || storage().tracking != detail::Tracking::none) check_address();
    return static_cast<std::byte*>(fields_.storage->block.get()) + fields_.offset;
  }

  /// The only element, converted to `T`.
  template <Element T = double>
  T item() const {
    T value{};
    copy_to(std::span(&value, 1));
    return value;
  }

  /// The elements in row-major order, converted to `T`.
  template <Element T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      std::vector<std::uint8_t> flags(count());
      copy_to_host(flags.data(), std::ssize(flags), DType::boolean);
      return {flags.begin(), flags.end()};
    } else {
      std::vector<T> values(count());
      copy_to(std::span(values));
      return values;
    }
  }

  /// The same, into the caller's memory, which must hold exactly `count()` elements.
  template <Element T, std::size_t Extent>
  void copy_to(std::span<T, Extent> values) const {
    copy_to_host(values.data(), std::ssize(values), dtype_of<T>());
  }

  /// One position on the first axis, as `select(x, 0, index)`.
  Tensor operator[](std::int64_t index) const;
  /// A view with a `Subscript` for each axis: Python's `x[1:3, :, 0]` is `x[{{1, 3}, {}, 0}]`.
  Tensor operator[](std::initializer_list<Subscript> subscripts) const;
  /// The positions on the first axis that these integers name. Their axes replace that one.
  Tensor operator[](const Tensor& indices) const;

  // These three are not recorded, so they refuse a tensor that the open tape follows.

  /// Overwrites the elements with `source`, broadcast and converted. A parameter may be the target.
  void assign(const Tensor& source) const;
  /// A copy with storage of its own.
  Tensor clone() const;
  /// This tensor if it is on `device`, else a copy there.
  Tensor to(const Device& device) const;

 private:
  friend Tensor detail::without_data(const Tensor& tensor);
  friend detail::TensorFields& detail::fields(Tensor& tensor);
  friend const detail::TensorFields& detail::fields(const Tensor& tensor);

  Tensor(const Shape& shape, const Strides& strides, DType dtype, bool defined)
      : fields_(shape, strides, dtype, defined) {}

  const detail::Storage& storage() const {
    if (!has_data()) refuse_without_data();
    return *fields_.storage.get();
  }
  [[noreturn]] void refuse_without_data() const;
  void check_address() const;
  void copy_to_host(void* values, std::int64_t count, DType dtype) const;

  detail::TensorFields fields_;
};

/// The values, nested by axis, with the middle of a large tensor left out; then dtype and shape.
std::string to_string(const Tensor& tensor);

namespace detail {

/// Only the values, each as `specification`, such as ".3f", says.
std::string formatted_values(const Tensor& tensor, std::string_view specification);

struct TensorFormatter {
  constexpr auto parse(fmt::format_parse_context& context) {
    auto end = context.begin();
    while (end != context.end() && *end != '}' && *end != '{') ++end;
    specification = {context.begin(), end};
    return end;
  }
  template <class T>
  auto format(const T& tensor, fmt::format_context& context) const {
    return fmt::format_to(
        context.out(), "{}",
        specification.empty() ? to_string(tensor) : formatted_values(tensor, specification));
  }

  std::string_view specification;
};

inline TensorFields& fields(Tensor& tensor) { return tensor.fields_; }
inline const TensorFields& fields(const Tensor& tensor) { return tensor.fields_; }

inline Tensor without_data(const Tensor& tensor) {
  return {tensor.shape(), tensor.strides(), tensor.dtype(), tensor.defined()};
}

/// Makes `tensor` a tensor of this layout, without touching its storage.
inline void describe(Tensor& tensor, const Shape& shape, const Strides& strides, DType dtype) {
  TensorFields& self = fields(tensor);
  self.shape = shape;
  self.strides = strides;
  self.dtype = dtype;
  self.defined = true;
}

/// What becomes of a tensor that was moved into a layer and overwritten.
inline void leave_undefined(Tensor& tensor) {
  fields(tensor).storage = {};
  fields(tensor).defined = false;
}

/// Whether the elements fill a range of memory, in any order of the axes.
bool is_dense(const Tensor& tensor);

inline bool shares_storage(const Tensor& a, const Tensor& b) {
  return fields(a).storage.get() == fields(b).storage.get();
}

/// Whether the storage may be overwritten without anyone else seeing it.
inline bool is_unshared(const Tensor& tensor) {
  const StorageRef& storage = fields(tensor).storage;
  return storage && storage.is_sole() && storage->allocator != nullptr && !storage->parameter &&
         !storage->is_kept;
}

/// Whether the memory of `spare` may be reused for a tensor laid out as `wanted`.
inline bool can_stand_for(const Tensor& spare, const Tensor& wanted) {
  return is_unshared(spare) && spare.dtype() == wanted.dtype() && spare.shape() == wanted.shape() &&
         spare.strides() == wanted.strides() && is_dense(spare);
}

}  // namespace detail
}  // namespace spool

template <>
struct fmt::formatter<spool::Tensor> : spool::detail::TensorFormatter {};
