// The methods of `Tensor` that reach its elements. They are here, above its own folder, because
// they need a runtime, and must ask the open tape whether a gradient would be lost.

#include "spool/core/backend/run.h"
#include "spool/core/runtime/create.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tensor/view.h"

namespace spool {

void Tensor::refuse_without_data() const {
  if (!defined()) fail("the tensor is undefined");
  if (has_data()) {
    const std::string refusal = fmt::format(
        "the tensor {} has no memory{}", shape(),
        fields_.storage->name > 0 ? " until the replayed body ends"
                                  : ": the replayed call that was to compute it failed");
    detail::refuse_if_deferred(refusal);
    fail("{}", refusal);
  }
  fail(
      "the tensor {} has no data: it is a placeholder, was moved from, or was not kept for "
      "backward",
      shape());
}

void Tensor::check_address() const {
  if (storage().tracking == detail::Tracking::per_sample) {
    fail(
        "the tensor {} stands for each sample of a vmap in turn, so it has no values to read, and "
        "cannot leave the mapped function but as a result",
        shape());
  }
  if (detail::thread_state.refuses_addresses) {
    fail(
        "it takes the address of the tensor {}, but export_onnx, grad, jvp and their relatives can "
        "follow only what a layer asks of the backend",
        shape());
  }
  if (storage().name != 0) refuse_without_data();
}

void Tensor::copy_to_host(void* values, std::int64_t count, DType dtype) const {
  Backend& backend = Runtime::on(device()).backend();
  if (count != this->count()) fail("expected a tensor of {} element(s), got {}", count, shape());
  backend.copy_to_host(packed(backend, *this, dtype), values);
}

void Tensor::assign(const Tensor& source) const {
  detail::refuse_followed(source, "assign");
  if (!fields_.is_parameter) detail::refuse_followed(*this, "assign");
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape()[axis] > 1 && strides()[axis] == 0) fail("assign: the target is a broadcast view");
  }
  // A source that overlaps the target would be read after parts of it were written.
  const Tensor values =
      detail::shares_storage(source, *this) ? source.clone() : view::of(source).to(device());
  copy(Runtime::on(device()).backend(), view::broadcast(values, shape()), *this);
}

Tensor Tensor::clone() const {
  detail::refuse_followed(*this, "clone");
  Backend& backend = Runtime::on(device()).backend();
  Tensor result = backend.empty_like(*this);
  copy(backend, *this, result);
  return result;
}

Tensor Tensor::to(const Device& device) const {
  if (device == this->device()) return *this;
  detail::refuse_followed(*this, "to");
  if (this->device().is_host()) {
    const Tensor source = packed(Runtime::on(Device()).backend(), *this, dtype());
    return detail::from_host(source.address(), count(), shape(), {dtype(), device});
  }
  const Tensor staged = empty(shape(), {dtype(), Device()});
  copy_to_host(staged.address(), count(), dtype());
  return staged.to(device);
}

}  // namespace spool
