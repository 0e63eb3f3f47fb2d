#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

/// What a loss does with its terms.
enum class Reduction : std::uint8_t {
  none,  ///< returns each
  mean,  ///< averages them
  sum,   ///< adds them
};

/// The settings of `cross_entropy`.
struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;  ///< a label that counts for nothing
  double label_smoothing = 0;        ///< the share of each target that is spread over all classes
  Reduction reduction = Reduction::mean;  ///< the mean is 0 if no label counts
  Tensor weight{};  ///< [C], of each class; the mean then divides by the labels' weights
};
/// `logits` is [N, C, ...] or [C]. `label` has integers, and lacks the axis C; or it has the shape
/// of `logits`, and holds probabilities.
Tensor cross_entropy(const Tensor& logits, const Tensor& label,
                     const CrossEntropyOptions& options = {});

/// The settings of `nll_loss`.
struct NllLossOptions {
  std::int64_t ignore_index = -100;       ///< a label that counts for nothing
  Reduction reduction = Reduction::mean;  ///< the mean is 0 if no label counts
  Tensor weight{};  ///< [C], of each class; the mean then divides by the labels' weights
};
/// Minus the entry of `log_probs` [N, C, ...] or [C] that each integer `label` names.
Tensor nll_loss(const Tensor& log_probs, const Tensor& label, const NllLossOptions& options = {});

/// The settings of `ctc_loss`.
struct CtcLossOptions {
  std::int64_t blank = 0;                 ///< the class that stands for no label
  Reduction reduction = Reduction::mean;  ///< a mean is of each term over its target's length
  bool zero_infinity = false;             ///< whether a target that cannot be aligned counts as 0
};
/// Connectionist temporal classification: minus the log-probability of all ways to spell `targets`
/// [N, S] with `log_probs` [T, N, C]. The two lengths are [N], of integers.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options = {});

/// The settings of a loss that has no others.
struct LossOptions {
  Reduction reduction = Reduction::mean;  ///< what to do with the terms
};
// In these, `target` has the shape and dtype of the first argument.

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const LossOptions& options = {});

/// The settings of the binary cross-entropies. Both weights broadcast to the target.
struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::mean;  ///< the mean divides by the number of terms
  Tensor weight{};                        ///< a factor of each term
  Tensor pos_weight{};                    ///< a factor of the part for a target of 1
};

namespace detail {
Tensor weighted_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                          const BinaryCrossEntropyOptions& options);
}

/// The same with weights. As a template, it leaves to the one above what both could take.
template <class = void>
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  return detail::weighted_cross_entropy_with_logits(logits, target, options);
}

/// -target log(p) - (1 - target) log(1 - p), with logarithms of at least -100. A probability
/// outside [0, 1] gives NaN. Where there are logits, the form that takes them is more accurate.
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {});

/// The settings of `kl_div`.
struct KlDivOptions {
  Reduction reduction = Reduction::mean;  ///< what to do with the terms
  bool batchmean = false;   ///< whether the mean divides only by the size of axis 0, as KL's does
  bool log_target = false;  ///< whether `target` holds logarithms too
};
/// target (log(target) - log_probs): the terms of the Kullback-Leibler divergence.
Tensor kl_div(const Tensor& log_probs, const Tensor& target, const KlDivOptions& options = {});

/// |prediction - target|
Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});

/// The square of the difference.
Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});

/// The settings of `huber_loss`.
struct HuberLossOptions {
  double delta = 1;                       ///< where the square ends
  Reduction reduction = Reduction::mean;  ///< what to do with the terms
};
/// Half the square of the difference, which goes on in a straight line beyond delta.
Tensor huber_loss(const Tensor& prediction, const Tensor& target,
                  const HuberLossOptions& options = {});

}  // namespace spool
