#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

/// The settings of `count_sketch`.
struct CountSketchOptions {
  std::int64_t out_dim = 0;                 ///< required
  std::int64_t processing_batch_size = 32;  ///< MXNet's; it has no effect
};
/// y[..., h[i]] += s[i] x[..., i]
Tensor count_sketch(const Tensor& x, const Tensor& h, const Tensor& s,
                    const CountSketchOptions& options);

/// y[k] = sum over j of lhs[j] rhs[(k - j) mod D], along the last axis, in O(D log D).
Tensor circular_convolution(const Tensor& lhs, const Tensor& rhs);

/// The settings of `compact_bilinear`.
struct CompactBilinearOptions {
  std::int64_t out_dim = 0;  ///< required
};
/// A sketch [B, out_dim] of the outer products of lhs [B, P, C0] and rhs [B, P, C1], summed over
/// the P places. The module `CompactBilinear` draws and owns the tables.
Tensor compact_bilinear(const Tensor& lhs, const Tensor& rhs, const Tensor& h0, const Tensor& s0,
                        const Tensor& h1, const Tensor& s1, const CompactBilinearOptions& options);

}  // namespace spool
