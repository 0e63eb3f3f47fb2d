#pragma once

// Each follows the PyTorch optimizer of the same name. Except in AdamW, `weight_decay` adds that
// multiple of the weight to its gradient. None makes state for a parameter while that is frozen,
// and each keeps the state that it has made.

#include "spool/core/train/optimizer.h"

namespace spool {

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class Sgd : public Optimizer {
 public:
  explicit Sgd(Parameters parameters, const SgdOptions& options = {});

 private:
  void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override;

  SgdOptions options_;
};

struct RmspropOptions {
  double lr = 1e-2;
  double alpha = 0.99;  ///< how much of the mean square remains after a step
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
};

class Rmsprop : public Optimizer {
 public:
  explicit Rmsprop(Parameters parameters, const RmspropOptions& options = {});

 private:
  void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override;

  RmspropOptions options_;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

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

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;  ///< takes lr times this share off the weight itself
};

class AdamW : public Adam {
 public:
  explicit AdamW(Parameters parameters, const AdamWOptions& options = {});
};

}  // namespace spool
