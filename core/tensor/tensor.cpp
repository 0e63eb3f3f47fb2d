#include "spool/core/tensor/tensor.h"

namespace spool {

bool Tensor::is_contiguous() const {
  std::int64_t step = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape()[axis] != 1 && strides()[axis] != step) return count() == 0;
    step *= shape()[axis];
  }
  return true;
}

bool detail::is_dense(const Tensor& tensor) {
  if (tensor.is_contiguous()) return true;
  const Strides dense = dense_strides(tensor.shape(), tensor.strides());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] != 1 && tensor.strides()[axis] != dense[axis]) return false;
  }
  return true;
}

}  // namespace spool
