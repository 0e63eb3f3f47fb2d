#include "spool/core/runtime/create.h"

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"

namespace spool {
namespace {

Backend& backend_for(const TensorOptions& options) {
  return detail::runtime_for(options.device).backend();
}

void check_fills(std::int64_t count, const Shape& shape) {
  if (count != checked_count(shape)) fail("{} values do not fill the shape {}", count, shape);
}

}  // namespace

TensorOptions options_of(const Tensor& model) {
  if (model.defined() && !model.has_data()) return {model.dtype()};  // as under a ShapeSolver
  return {model.dtype(), model.device()};
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return backend_for(options).empty(shape, options.dtype);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  Tensor result = empty(shape, options);
  copy(backend_for(options), value, result);
  return result;
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1, options); }

Tensor arange(std::int64_t count, const TensorOptions& options) {
  static const Formula number = [] { return index_in_row(); };
  Tensor result = empty({count}, options);
  run(backend_for(options), number, {}, {result});
  return result;
}

Tensor detail::from_host(const void* values, std::int64_t count, const Shape& shape,
                         const TensorOptions& options) {
  check_fills(count, shape);
  Tensor result = empty(shape, options);
  backend_for(options).copy_from_host(values, result);
  return result;
}

Tensor detail::borrow_host(void* values, std::int64_t count, const Shape& shape, DType dtype) {
  check_fills(count, shape);
  Tensor result;
  describe(result, shape, contiguous_strides(shape), dtype);
  fields(result).storage = StorageRef(new Storage);
  fields(result).storage->bytes = count * size_of(dtype);
  fields(result).storage->block = MemoryBlock(values, [](void*) {});
  return result;
}

}  // namespace spool
