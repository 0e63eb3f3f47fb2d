#pragma once

// The gradient of a sparse parameter [count, width] may be `values` [n, width] for only some `rows`
// [n], which are i64 and in order. A row may be named more than once, so that n does not depend on
// the data and a plan can hold it. Then the first has the whole sum and the others have zeros, so
// norms and clipping can work on the values alone. The values are never of a half type.

#include "spool/core/tape/contents.h"

namespace spool::detail {

inline bool has_sparse_gradient(const Tensor& tensor) {
  const StorageRef& storage = fields(tensor).storage;
  return storage && storage->parameter && storage->parameter->is_sparse;
}

/// If `rows` is defined, `gradient` becomes the whole one of this shape, and `rows` undefined.
void make_dense(Tensor& gradient, Tensor& rows, const Shape& shape);

/// Adds a gradient to a parameter's, where either or both have only some rows.
void accumulate_rows(ParameterState& parameter, const Tensor& gradient, const Tensor& rows,
                     const Shape& shape);

}  // namespace spool::detail
