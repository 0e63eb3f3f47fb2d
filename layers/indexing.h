#pragma once

// Picking and ordering elements. An index is of an integer dtype, and one out of range is an error.

#include "spool/layers/elementwise.h"
#include "spool/layers/normalization.h"

namespace spool {

/// The slices of `x` along `axis` that `index` [n] names.
Tensor index_select(const Tensor& x, int axis, const Tensor& index);

/// y[..., i, ...] = x[..., index[..., i, ...], ...]. Only on `axis` may the two shapes differ.
Tensor gather(const Tensor& x, int axis, const Tensor& index);

/// The settings of `sort` and `argsort`.
struct SortOptions {
  int axis = -1;            ///< of a row
  bool descending = false;  ///< whether the largest comes first
};
/// Elements in order, with their positions.
struct Sorted {
  Tensor values;   ///< the elements, through which the gradient passes
  Tensor indices;  ///< i64: where along the axis each came from
};

// Equal elements keep their order, and NaN counts as the largest.

/// The i64 positions that put each row in order.
Tensor argsort(const Tensor& x, const SortOptions& options = {});
/// Each row in order.
Sorted sort(const Tensor& x, const SortOptions& options = {});

/// The settings of `topk`.
struct TopkOptions {
  int axis = -1;        ///< of a row
  bool largest = true;  ///< whether it takes the largest, or else the smallest
};
/// In order, from the most extreme.
Sorted topk(const Tensor& x, std::int64_t k, const TopkOptions& options = {});

/// An i64 position along the axis, which is removed, drawn with the probabilities softmax(logits).
Tensor categorical(const Tensor& logits, const AxisOptions& options = {});

// Writing by index. These return a new tensor, and `values` must have the dtype of `x`. Where an
// index names one place twice, the last is written, and sums are taken in a fixed order.

/// How the values that arrive at one place are combined.
enum class ScatterReduction : std::uint8_t {
  sum,   ///< of floating dtypes only, as are the next two
  mean,  ///< the sum over the number of terms
  prod,  ///< the product
  amax,  ///< the largest, or NaN; the last of equals takes the gradient
  amin,  ///< the smallest, likewise
};
/// The settings of `scatter_reduce` and `index_reduce`.
struct ScatterReduceOptions {
  bool include_self = true;  ///< whether the element of `x` counts too, where any value arrives
};

/// `x` with y[..., index[..., i, ...], ...] = values[..., i, ...]: the reverse of `gather`. Only on
/// `axis` may `index` differ from `x` in shape, and `values` broadcasts to it.
Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Term& values);
/// As `scatter`, but it adds. The dtype must be floating.
Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values);
/// As `scatter`, but it combines all that arrives at one place.
Tensor scatter_reduce(const Tensor& x, int axis, const Tensor& index, const Tensor& values,
                      ScatterReduction reduction, const ScatterReduceOptions& options = {});

/// `x` with the slices along `axis` that `index` [n] names replaced by those of `values`, which
/// broadcasts to n such slices: the reverse of `index_select`.
Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Term& values);
/// As `index_copy`, but it adds. The dtype must be floating. It may overwrite an `x` that is moved
/// in.
Tensor index_add(Tensor x, int axis, const Tensor& index, const Tensor& values);
/// As `index_copy`, but it combines all that arrives at one place.
Tensor index_reduce(const Tensor& x, int axis, const Tensor& index, const Tensor& values,
                    ScatterReduction reduction, const ScatterReduceOptions& options = {});

/// `index_copy` into the memory of `target`, as for a cache of keys. Like `Tensor::assign`, it is
/// not recorded. One replayed plan serves every `index`.
void index_assign(const Tensor& target, int axis, const Tensor& index, const Tensor& values);

/// `x` with the first elements of `values`, in row-major order, where the bool `mask` is true.
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values);

/// i64 [..., classes]: 1 at each `index`, and 0 elsewhere.
Tensor one_hot(const Tensor& index, std::int64_t classes);

// The sizes of these two results depend on values, which they read on the host. So they cannot be
// replayed: `where` keeps the shape, and can.

/// i64 [n, rank]: the positions of the elements that are not 0, in row-major order.
Tensor nonzero(const Tensor& x);
/// [n]: the elements where the bool `mask` is true. The two broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);

}  // namespace spool
