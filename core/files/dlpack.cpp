#include "spool/core/files/dlpack.h"

#include <dlpack/dlpack.h>

#include "spool/core/runtime/create.h"
#include "spool/core/tensor/extent.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

DLDataType dlpack_type_of(DType dtype) {
  constexpr int boolean = 6;  // kDLBool, which headers before version 0.8 lack
  constexpr std::array<std::uint8_t, 8> codes = {boolean,  kDLUInt,   kDLInt,   kDLInt,
                                                 kDLFloat, kDLBfloat, kDLFloat, kDLFloat};
  return {codes.at(static_cast<std::size_t>(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)),
          1};
}

DType dtype_from_dlpack(DLDataType type) {
  using enum DType;
  for (const DType dtype : {boolean, u8, i32, i64, f16, bf16, f32, f64}) {
    const DLDataType known = dlpack_type_of(dtype);
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) return dtype;
  }
  fail("Spool has no dtype for DLPack's code {} with {} bits and {} lane(s)", type.code, type.bits,
       type.lanes);
}

/// What `to_dlpack` hands out, with all that it points to.
struct SharedTensor {
  static void destroy(DLManagedTensor* self) {
    delete static_cast<SharedTensor*>(self->manager_ctx);
  }

  Tensor tensor;
  std::vector<std::int64_t> shape{tensor.shape().begin(), tensor.shape().end()};
  std::vector<std::int64_t> strides{tensor.strides().begin(), tensor.strides().end()};
  DLManagedTensor managed = {{tensor.address(),
                              {kDLCPU, 0},
                              tensor.rank(),
                              dlpack_type_of(tensor.dtype()),
                              shape.data(),
                              strides.data(),
                              0},
                             this,
                             destroy};
};

Tensor borrow_dlpack(const DLTensor& array) {
  if (array.device.device_type != kDLCPU && array.device.device_type != kDLCUDAHost) {
    fail("the array is on DLPack's device type {}, and only host memory can be shared",
         static_cast<int>(array.device.device_type));
  }
  if (array.ndim < 0 || (array.ndim > 0 && array.shape == nullptr)) fail("the array has no shape");
  const DType dtype = dtype_from_dlpack(array.dtype);
  Shape shape;
  Strides strides;
  for (int axis = 0; axis < array.ndim; ++axis) {
    shape.push_back(array.shape[axis]);
    if (array.strides != nullptr) strides.push_back(array.strides[axis]);
  }
  if (checked_count(shape) == 0) return empty(shape, {dtype, Device()});
  if (array.strides == nullptr) strides = contiguous_strides(shape);
  if (array.data == nullptr) fail("the array {} has no data", shape);

  const detail::Extent extent = detail::extent_of(shape, strides);
  std::byte* first = static_cast<std::byte*>(array.data) + array.byte_offset;
  return borrow(std::span(first - extent.before * size_of(dtype), extent.length * size_of(dtype)),
                shape, {.strides = strides, .dtype = dtype});
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && a.strides() == b.strides() &&
         a.address() == b.address();
}

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed) try {
  if (managed == nullptr) fail("it was given a null pointer");
  const Tensor borrowed = borrow_dlpack(managed->dl_tensor);
  // A tensor that comes home keeps its storage, so that tapes and plans see that it is the same.
  const auto* shared = managed->deleter == SharedTensor::destroy
                           ? static_cast<const SharedTensor*>(managed->manager_ctx)
                           : nullptr;
  const bool is_home = shared != nullptr && is_same_view(shared->tensor, borrowed);
  const Tensor result = is_home ? shared->tensor : borrowed;
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if (!is_home && result.count() > 0) detail::fields(result).storage->lender = owner;
  return result;
} catch (const Error& error) {
  fail("from_dlpack: {}", error.what());
}

DLManagedTensor* to_dlpack(const Tensor& tensor) try {
  if (!tensor.device().is_host())
    fail("the tensor is on {}, and only host memory can be shared", tensor.device());
  if (detail::fields(tensor).storage->is_read_only)
    fail("the tensor is read-only, which a DLManagedTensor cannot say; share a clone");
  return &(new SharedTensor{view::of(tensor)})->managed;
} catch (const Error& error) {
  fail("to_dlpack: {}", error.what());
}

}  // namespace spool
