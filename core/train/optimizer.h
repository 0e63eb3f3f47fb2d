#pragma once

#include "spool/core/train/module.h"

namespace spool {

class Backend;

struct GroupOptions {
  double lr_scale = 1;  ///< times the optimizer's rate, so that a schedule moves all groups
  std::optional<double> weight_decay{};  ///< instead of the optimizer's
};

/// Updates parameters from their gradients. The learning rate and all state are tensors on the
/// parameters' device. It is a module of those and its settings, so it can be saved and loaded.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Applies and clears the gradients. A parameter without one is left as it is, state included.
  void step();
  /// Clears them without applying them.
  void clear_grads();

  double lr() const { return exact_lr_.item(); }
  void set_lr(double lr);

  /// Gives some of the parameters settings of their own, in place of any that they had.
  void set_group(const Parameters& group, const GroupOptions& options);

  const Parameters& parameters() const { return parameters_; }
  void visit(Visitor& v);

 protected:
  Optimizer(Parameters parameters, double lr);

  /// A tensor of zeros for each parameter, in their order and laid out as they are, saved under
  /// `name`. Half-precision parameters get f32 state.
  std::vector<Tensor> add_moments(std::string_view name);
  /// The same with one i64 for each.
  std::vector<Tensor> add_counters(std::string_view name);
  /// Has a member of the derived class saved and loaded too.
  template <Element T>
  void add_setting(const std::string& name, T& value) {
    state_[name] = borrow(std::span(&value, 1), {});
  }

  /// That of the `n`th parameter's group, or else `usual`.
  double weight_decay(std::size_t n, double usual) const {
    return groups_[n].value_or(GroupOptions()).weight_decay.value_or(usual);
  }

  /// Updates the `n`th parameter. `lr` has rank 0.
  virtual void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
                      const Tensor& lr) = 0;

 private:
  std::vector<Tensor> add_state(std::string_view name, Tensor (*make)(const Tensor& parameter));

  void update_if(const Tensor& condition, Backend& backend, std::size_t n, const Parameter& weight,
                 const Tensor& lr);

  Parameters parameters_;
  std::vector<std::vector<Tensor>> added_;           // each kind of state, for each parameter
  std::vector<std::optional<GroupOptions>> groups_;  // of each parameter
  TensorMap state_;
  // An f64 operand would make the whole update f64, so other parameters get the rounded copy.
  Tensor exact_lr_;
  Tensor rounded_lr_;
};

}  // namespace spool
