#pragma once

#include "spool/core/train/optimizer.h"

namespace spool {

/// How `Muon` scales its step for a matrix [rows, columns].
enum class MuonScale : std::uint8_t {
  original,         ///< by the root of rows / columns, if that is above 1
  match_rms_adamw,  ///< by 0.2 times the root of the longer side, so that AdamW's settings suit it
};

/// For `Muon`. The defaults are PyTorch's.
struct MuonOptions {
  double lr = 1e-3;           ///< the learning rate
  double weight_decay = 0.1;  ///< takes lr times this share off the weight itself
  double momentum = 0.95;     ///< how much of the mean gradient remains after a step
  bool nesterov = true;       ///< looks ahead along that mean
  double eps = 1e-7;          ///< the least norm by which the step is divided
  int ns_steps = 5;           ///< the number of Newton-Schulz iterations
  MuonScale adjust_lr = MuonScale::original;  ///< how the step follows the matrix's shape
};

/// Momentum whose step is made nearly orthogonal, for the matrices of hidden layers. Give biases,
/// norms and embeddings to another optimizer. A kernel [O, C, ...] counts as a matrix of O rows.
class Muon : public Optimizer {
 public:
  /// Each parameter must have at least two axes.
  explicit Muon(Parameters parameters, const MuonOptions& options = {});

 private:
  void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override;

  MuonOptions options_;
  bool matches_adamw_;
};

}  // namespace spool
