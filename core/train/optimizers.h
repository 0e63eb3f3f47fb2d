#pragma once

// Each follows the PyTorch optimizer of the same name. Except in AdamW, `weight_decay` adds that
// multiple of the weight to its gradient. None makes state for a parameter while that is frozen,
// and each keeps the state that it has made.

#include "spool/core/train/optimizer.h"

namespace spool {

/// For `Sgd`.
struct SgdOptions {
  double lr = 1e-3;         ///< the learning rate
  double momentum = 0;      ///< how much of the velocity remains after a step
  double weight_decay = 0;  ///< adds this multiple of the weight to its gradient
  bool nesterov = false;    ///< looks ahead along the velocity
};

/// Gradient descent, with or without momentum.
class Sgd : public Optimizer {
 public:
  explicit Sgd(Parameters parameters, const SgdOptions& options = {});

 private:
  void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override;

  SgdOptions options_;
};

/// For `Rmsprop`.
struct RmspropOptions {
  double lr = 1e-2;         ///< the learning rate
  double alpha = 0.99;      ///< how much of the mean square remains after a step
  double eps = 1e-8;        ///< added to the root of the mean square
  double weight_decay = 0;  ///< adds this multiple of the weight to its gradient
  double momentum = 0;      ///< how much of the velocity remains after a step
};

/// Divides each gradient by the root of its running mean square.
class Rmsprop : public Optimizer {
 public:
  explicit Rmsprop(Parameters parameters, const RmspropOptions& options = {});

 private:
  void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override;

  RmspropOptions options_;
};

/// For `Adam`.
struct AdamOptions {
  double lr = 1e-3;         ///< the learning rate
  double beta1 = 0.9;       ///< how much of the mean remains after a step
  double beta2 = 0.999;     ///< how much of the mean square remains
  double eps = 1e-8;        ///< added to the root of the mean square
  double weight_decay = 0;  ///< adds this multiple of the weight to its gradient
};

/// Steps along the gradient's running mean, divided by the root of its running mean square.
class Adam : public Optimizer {
 public:
  explicit Adam(Parameters parameters, const AdamOptions& options = {});

 private:
  friend class AdamW;

  void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override;

  AdamOptions options_;
  bool is_decoupled_ = false;
};

/// For `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;            ///< the learning rate
  double beta1 = 0.9;          ///< how much of the mean remains after a step
  double beta2 = 0.999;        ///< how much of the mean square remains
  double eps = 1e-8;           ///< added to the root of the mean square
  double weight_decay = 1e-2;  ///< takes lr times this share off the weight itself
};

/// `Adam` whose weight decay acts on the weight, and not through the gradient.
class AdamW : public Adam {
 public:
  explicit AdamW(Parameters parameters, const AdamWOptions& options = {});
};

}  // namespace spool
