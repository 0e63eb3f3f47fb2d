#pragma once

// LSTMs and GRUs over whole sequences, with PyTorch's names, gate order and initial values.
// Shapes: T time steps, B sequences, H hidden units, and D directions, which is 1 or 2.

#include "spool/core/train/module.h"
#include "spool/layers/recurrent.h"

namespace spool {

/// For `Lstm` and `Gru`.
struct RecurrentOptions {
  int layers = 1;              ///< how many are stacked
  bool bidirectional = false;  ///< each layer also runs from the end to the start
  bool bias = true;            ///< whether the gates have biases
  double dropout = 0;          ///< between layers
  DType dtype = DType::f32;    ///< of the weights
};

namespace detail {

class Recurrent {
 public:
  void visit(Visitor& v);

  std::optional<Mode> mode;  ///< of the dropout, if it is not to follow the thread's

 protected:
  Recurrent(int gates, std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options);
  /// A GRU leaves `cell` undefined.
  std::pair<Tensor, LstmState> run(const Tensor& x, const Tensor& mask,
                                   const LstmState& initial) const;

 private:
  struct Weights {
    Parameter weight_ih, weight_hh, bias_ih, bias_hh;
  };

  bool is_lstm() const { return gates_ == 4; }
  int directions() const { return options_.bidirectional ? 2 : 1; }
  /// `dtype` is that of the module's data, which `x` has been widened from if it is a half type.
  Tensor run_one_way(int index, DType dtype, const Tensor& x, const Tensor& mask,
                     LstmState& state) const;

  int gates_;
  std::int64_t hidden_;
  RecurrentOptions options_;
  std::vector<Weights> weights_;  // for each layer, each direction
};

}  // namespace detail

// Each takes `x` [T, B, inputs] and returns the last layer's `output` [T, B, D x H]. States are
// [layers x D, B, H], and zeros if not given. Where `mask` [T, B] is false, the input is ignored,
// the state stays as it is, and the output is 0.

/// Long short-term memory, over whole sequences.
class Lstm : public detail::Recurrent {
 public:
  /// What a call returns.
  struct Result {
    Tensor output;    ///< [T, B, D x H]
    LstmState state;  ///< after the last step
  };
  Lstm(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(4, inputs, hidden, options) {}
  /// Runs over `x` [T, B, inputs], from `state` on.
  Result operator()(const Tensor& x, const Tensor& mask = {}, const LstmState& state = {}) const;
};

/// Gated recurrent units, over whole sequences.
class Gru : public detail::Recurrent {
 public:
  /// What a call returns.
  struct Result {
    Tensor output;  ///< [T, B, D x H]
    Tensor state;   ///< after the last step
  };
  Gru(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(3, inputs, hidden, options) {}
  /// Runs over `x` [T, B, inputs], from `state` on.
  Result operator()(const Tensor& x, const Tensor& mask = {}, const Tensor& state = {}) const;
};

}  // namespace spool
