#include "spool/core/runtime/create.h"

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/extent.h"

namespace spool {
namespace {

Backend& backend_for(const TensorOptions& options) {
  return detail::runtime_for(options.device).backend();
}

void check_fills(std::int64_t count, const Shape& shape) {
  if (count != checked_count(shape)) fail("{} values do not fill the shape {}", count, shape);
}

DType dtype_of_loan(const detail::Lent& memory, const BorrowOptions& options) {
  if (!options.dtype) {
    if (!memory.dtype) fail("Spool does not know the type of these values, so give their dtype");
    return *memory.dtype;
  }
  const bool fits =
      memory.dtype ? memory.dtype == options.dtype : memory.item_size == size_of(*options.dtype);
  if (!fits && memory.item_size != 1)
    fail("these values of {} bytes each are not {}", memory.item_size, *options.dtype);
  return *options.dtype;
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

Tensor detail::borrow_host(const Lent& memory, const Shape& shape, const BorrowOptions& options) {
  const DType dtype = dtype_of_loan(memory, options);
  const std::int64_t size = size_of(dtype);
  if (memory.bytes > 0 && memory.start == nullptr) fail("the memory to borrow is at address 0");
  if (memory.bytes > 0 && reinterpret_cast<std::uintptr_t>(memory.start) % size != 0)
    fail("the address of {} values must be a multiple of {}", dtype, size);
  if (memory.bytes % size != 0) fail("{} bytes are no whole number of {}", memory.bytes, dtype);

  Tensor result;
  Extent extent;
  if (options.strides) {
    extent = extent_of(shape, *options.strides);
    if (extent.length > memory.bytes / size) {
      fail("the shape {} with strides {} reaches over {} values, but there are {}", shape,
           *options.strides, extent.length, memory.bytes / size);
    }
  } else {
    check_fills(memory.bytes / size, shape);
  }
  describe(result, shape, options.strides ? *options.strides : contiguous_strides(shape), dtype);
  fields(result).offset = extent.before * size;
  fields(result).storage = StorageRef(new Storage);
  Storage& storage = *fields(result).storage.get();
  storage.bytes = memory.bytes;
  storage.block = MemoryBlock(const_cast<void*>(memory.start), [](void*) {});
  storage.is_read_only = memory.is_const || extent.may_overlap;
  storage.lender = options.owner;
  return result;
}

}  // namespace spool
