#include "spool/core/runtime/workspace.h"

#include "spool/core/backend/backend.h"
#include "spool/core/runtime/thread_state.h"

namespace spool::detail {

Tensor Workspace::take(const Shape& shape, DType dtype) {
  // Observers tell tensors apart by their storage, so under one each gets its own.
  if (thread_state.observer != nullptr) return routed(backend_).empty(shape, dtype);
  constexpr std::int64_t alignment = 64;
  const std::int64_t start = used_;
  const std::int64_t end =
      start + (checked_count(shape) * size_of(dtype) + alignment - 1) / alignment * alignment;
  // What was taken from the block before keeps it alive for as long as it needs to.
  if (!block_.defined() || end > block_.count()) block_ = backend_.empty({end}, DType::u8);
  used_ = end;

  Tensor result = block_;
  describe(result, shape, contiguous_strides(shape), dtype);
  fields(result).offset = start;
  return result;
}

void Workspace::refuse_escape(const Tensor& tensor) const {
  if (tensor.has_data() && shares_storage(tensor, block_)) {
    fail("a workspace tensor cannot outlive the call that took it");
  }
}

}  // namespace spool::detail
