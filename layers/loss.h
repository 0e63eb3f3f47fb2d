#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

/// What a loss does with its terms.
enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
};
/// `logits` is [N, C], and `label` is [N], of integers.
Tensor cross_entropy(const Tensor& logits, const Tensor& label,
                     const CrossEntropyOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::mean;
};
/// `target` has the shape and dtype of `logits`.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const LossOptions& options = {});

}  // namespace spool
