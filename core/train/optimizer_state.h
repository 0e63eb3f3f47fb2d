#pragma once

// An optimizer's entries in a `TensorMap` come and go: a parameter gets its state when it is first
// trained, and its options when it joins a group. So the map may be out of date, or lack what a
// file holds. Saving and loading therefore find the optimizer itself, by its entry `lr`.

#include <functional>

#include "spool/core/train/optimizer.h"

namespace spool::detail {

/// Lets `OptimizerState::all_in` find an optimizer, from its construction to its destruction.
void register_optimizer(Optimizer& optimizer, const Tensor& lr);
void unregister_optimizer(const Optimizer& optimizer);

/// What a file that is being loaded has under some name.
enum class Offer : std::uint8_t { nothing, tensor, skipped };

/// A draft of one optimizer's optional entries, which starts as the optimizer has them.
class OptimizerState {
 public:
  /// One for each optimizer whose entries are among `tensors`.
  static std::vector<OptimizerState> all_in(const TensorMap& tensors);

  /// What the names of its entries start with.
  const std::string& prefix() const { return prefix_; }
  const Parameters& parameters() const { return optimizer_->parameters_; }

  /// Takes out every name that is optional.
  void remove_from(TensorMap& tensors) const;
  /// Puts the draft's entries in their place. They are good while the draft lives.
  void add_to(TensorMap& tensors);

  /// Makes the draft hold what a file offers, and drop what the file lacks.
  void adapt(const std::function<Offer(const std::string& name)>& offer);
  /// Gives the draft to the optimizer.
  void commit() const;

 private:
  OptimizerState(Optimizer& optimizer, std::string prefix);

  Optimizer* optimizer_;
  std::string prefix_;
  std::vector<Optimizer::Holdings> draft_;
};

}  // namespace spool::detail
