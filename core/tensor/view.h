#pragma once

#include <optional>

#include "spool/core/tensor/tensor.h"

/// Views for use inside layers and backends. They share their argument's storage and are never
/// recorded; the functions of the same names in `spool` are the layers.
namespace spool::view {

/// The same elements, unknown to any tape.
Tensor of(const Tensor& x);

/// Any layout, starting `offset` elements further on. The caller keeps it within the storage.
Tensor strided(const Tensor& x, const Shape& shape, const Strides& strides,
               std::int64_t offset = 0);

/// `count` positions along `axis`, the first at `start` and each `step` after the last.
Tensor slice(const Tensor& x, int axis, std::int64_t start, std::int64_t count,
             std::int64_t step = 1);

/// One position along `axis`, without that axis.
Tensor select(const Tensor& x, int axis, std::int64_t index);

/// With a new axis of size 1, which becomes axis `axis`.
Tensor unsqueeze(const Tensor& x, int axis);

/// Axis `n` of the result is axis `order[n]` of `x`.
Tensor permute(const Tensor& x, const Shape& order);

/// With two axes exchanged.
Tensor transpose(const Tensor& x, int a = -2, int b = -1);
/// Stretched to `shape`, with a stride of 0 on each axis that grows.
Tensor broadcast(const Tensor& x, const Shape& shape);

/// Nothing if the strides of `x` do not allow it.
std::optional<Tensor> try_reshape(const Tensor& x, const Shape& shape);

/// Throws if the strides of `x` do not allow it. Splitting an axis always works.
Tensor reshape(const Tensor& x, const Shape& shape);

}  // namespace spool::view
