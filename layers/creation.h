#pragma once

// Tensors that are made from a rule, or after a model. Nothing here is recorded.

#include "spool/core/runtime/create.h"

namespace spool {

/// The identity matrix [size, size].
Tensor eye(std::int64_t size, const TensorOptions& options = {});
/// `count` evenly spaced numbers, from exactly `start` to exactly `end`.
Tensor linspace(double start, double end, std::int64_t count, const TensorOptions& options = {});
/// 0, 1, ..., `count` - 1 in a random order.
Tensor randperm(std::int64_t count, const TensorOptions& options = {.dtype = DType::i64});

// These have the shape, dtype and device of `model`.

/// With whatever its memory held before.
Tensor empty_like(const Tensor& model);
/// With every element `value`.
Tensor full_like(const Tensor& model, Scalar value);
/// With every element 0.
Tensor zeros_like(const Tensor& model);
/// With every element 1.
Tensor ones_like(const Tensor& model);
/// Drawn as by `uniform`: PyTorch's `rand_like`.
Tensor uniform_like(const Tensor& model, double low = 0, double high = 1);
/// Drawn as by `normal`: PyTorch's `randn_like`.
Tensor normal_like(const Tensor& model, double mean = 0, double deviation = 1);

}  // namespace spool
