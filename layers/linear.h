#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

/// As NumPy's: leading axes broadcast, and a vector counts as a row or a column.
Tensor matmul(const Tensor& lhs, const Tensor& rhs);

/// x [..., in], weight [out, in], bias [out] or undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// The rows of `weight` [count, width] that the integers `indices` name.
Tensor embedding(const Tensor& indices, const Tensor& weight);

}  // namespace spool
