#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

class Backend;

namespace detail {

/// Scratch memory for the length of one call to a layer: a stack in one block, which grows to the
/// most that was ever needed.
class Workspace {
 public:
  explicit Workspace(Backend& backend) : backend_(backend) {}

  Tensor take(const Shape& shape, DType dtype);

  /// Throws if `tensor`, which is about to outlive its call, lies in the workspace.
  void refuse_escape(const Tensor& tensor) const;

  std::int64_t mark() const { return used_; }
  void release_to(std::int64_t mark) { used_ = mark; }

 private:
  Backend& backend_;
  Tensor block_;
  std::int64_t used_ = 0;
};

}  // namespace detail
}  // namespace spool
