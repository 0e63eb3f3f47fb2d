#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool {

/// What an LSTM carries from step to step.
struct LstmState {
  Tensor hidden{};  ///< its output
  Tensor cell{};    ///< its memory
};

/// One step of an LSTM, after its linear maps: `gates` is [..., 4 H], in PyTorch's order of input,
/// forget, candidate and output, and `cell` is [..., H].
LstmState lstm_cell(const Tensor& gates, const Tensor& cell);

/// One step of a GRU, after its two linear maps: the gates are [..., 3 H], in PyTorch's order of
/// reset, update and new, and `hidden` is [..., H].
Tensor gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hidden);

/// Moves `x` [..., M] around a ring by the weights `kernel` [..., N], with N odd and at most M.
Tensor circular_shift(const Tensor& x, const Tensor& kernel);

}  // namespace spool
