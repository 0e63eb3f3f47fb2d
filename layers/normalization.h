#pragma once

#include "spool/core/tensor/tensor.h"
#include "spool/layers/axis_options.h"

namespace spool {

/// exp(x) / sum(exp(x)). A row that is all minus infinity gives zeros.
Tensor softmax(Tensor x, const AxisOptions& options = {});
/// x - logsumexp(x)
Tensor log_softmax(Tensor x, const AxisOptions& options = {});
/// x / sum(x). Throws if a sum is not positive.
Tensor sum_to_one_norm(Tensor x, const AxisOptions& options = {});

/// x^power, scaled to sum to one along the last axis. `power` is [..., 1].
Tensor sharpen(const Tensor& x, const Tensor& power);

/// The settings of `layer_norm`.
struct LayerNormOptions {
  double eps = 1e-5;  ///< added to the variance
};
/// Over the trailing axes that `weight` has. `bias` may be undefined.
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                  const LayerNormOptions& options = {});

/// The settings of `rms_norm`.
struct RmsNormOptions {
  double eps = 1e-6;  ///< added to the mean square
};
/// Over the last axis.
Tensor rms_norm(const Tensor& x, const Tensor& weight, const RmsNormOptions& options = {});

/// The settings of `batch_norm`.
struct BatchNormOptions {
  double momentum = 0.1;  ///< the batch's share in the new running statistics
  double eps = 1e-5;      ///< added to the variance
};
/// `x` is [N, C, ...] and the others are [C]. In training it updates the running two in place.
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options = {});

/// The settings of `group_norm` and `instance_norm`.
struct GroupNormOptions {
  double eps = 1e-5;  ///< added to the variance
};
/// Brings each of `groups` runs of channels, in each item of `x` [N, C, ...], to mean 0 and
/// variance
/// 1. Then it scales by `weight` [C] and adds `bias` [C], which may be undefined.
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, const GroupNormOptions& options = {});
/// `group_norm` with a group for each channel.
Tensor instance_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                     const GroupNormOptions& options = {});

/// The settings of `cosine_similarity`.
struct CosineSimilarityOptions {
  int axis = -1;      ///< of a vector
  double eps = 1e-8;  ///< the least that a length counts as
};
/// The cosine of the angle between each pair of vectors. The two broadcast.
Tensor cosine_similarity(const Tensor& lhs, const Tensor& rhs,
                         const CosineSimilarityOptions& options = {});

}  // namespace spool
