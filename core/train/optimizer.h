#pragma once

#include "spool/core/train/module.h"

namespace spool {

class Backend;

namespace detail {
class OptimizerState;
}

/// The settings that some of an optimizer's parameters may have for themselves.
struct GroupOptions {
  double lr_scale = 1;  ///< times the optimizer's rate, so that a schedule moves all groups
  std::optional<double> weight_decay{};  ///< instead of the optimizer's
};

/// Updates parameters from their gradients. The learning rate and all state are tensors on the
/// parameters' device. It is a module of those and its settings, so it can be saved and loaded.
class Optimizer {
 public:
  virtual ~Optimizer();
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Applies and clears the gradients. A parameter without one is left as it is, state included.
  void step();
  /// Clears them without applying them.
  void clear_grads();

  /// The learning rate.
  double lr() const { return exact_lr_.item(); }
  /// Changes it from the next step on.
  void set_lr(double lr);

  /// Gives some of the parameters settings of their own, in place of any that they had.
  void set_group(const Parameters& group, const GroupOptions& options);
  /// Changes only the `lr_scale` of these parameters.
  void set_lr_scale(const Parameters& group, double lr_scale);
  /// Changes only the `weight_decay` of these parameters.
  void set_weight_decay(const Parameters& group, double weight_decay);

  /// Those that it updates.
  const Parameters& parameters() const { return parameters_; }
  /// Names its rate, settings, groups and state, for checkpoints.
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
    return holdings_[n].group.value_or(GroupOptions()).weight_decay.value_or(usual);
  }

  /// Updates the `n`th parameter. `lr` has rank 0.
  virtual void update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
                      const Tensor& lr) = 0;

 private:
  friend class Adam;
  friend class Muon;
  friend class Rmsprop;
  friend class Sgd;
  friend class detail::OptimizerState;

  using MakeState = Tensor (*)(const Tensor& parameter);
  static Tensor zero_moments(const Tensor& parameter);
  static Tensor zero_counter(const Tensor& parameter);

  /// A tensor that one of Spool's optimizers keeps for each parameter that it has trained.
  struct StateKind {
    std::string name;
    MakeState make;
    const double* setting = nullptr;  // if there is one, no state is made while it is 0
  };

  /// What the optimizer holds for one parameter.
  struct Holdings {
    std::optional<GroupOptions> group;
    std::vector<Tensor> state;  // of each kind; undefined until it is made
  };

  std::vector<Tensor> add_state(std::string_view name, MakeState make);
  /// Unlike `add_state`, it leaves a frozen parameter without until its first update.
  void add_state_kind(const StateKind& kind);
  bool lacks_state(std::size_t n, std::size_t kind) const;
  void make_lacking_state(std::size_t n, const Tensor& parameter);
  void visit_holdings(Visitor& v, std::vector<Holdings>& holdings) const;

  /// The places of these parameters among its own.
  std::vector<std::size_t> places_of(const Parameters& group, std::string_view caller) const;

  /// The rows of a sparse parameter that a step is to change.
  struct Rows {
    Tensor positions;  // i64 [n]
    Tensor added;      // [n]: 1 where the row has a gradient, else 0
    Tensor removed;    // minus that
  };
  std::map<std::size_t, Rows> rows_to_update() const;
  void update_rows(const Rows& rows, Backend& backend, std::size_t n, const Parameter& weight,
                   const Tensor& lr);

  Tensor gradient_for_update(const Parameter& weight) const;
  void update_if(const Tensor& condition, Backend& backend, std::size_t n, const Tensor& weight,
                 const Tensor& gradient, const Tensor& lr);

  Parameters parameters_;
  std::vector<StateKind> kinds_;
  std::vector<Holdings> holdings_;          // of each parameter
  std::vector<std::vector<Tensor>> added_;  // what each call of `add_state` made
  TensorMap state_;
  bool is_elementwise_ = false;  // so `update` may be given only some rows of a sparse parameter
  // An f64 operand would make the whole update f64, so other parameters get the rounded copy.
  Tensor exact_lr_;
  Tensor rounded_lr_;
};

}  // namespace spool
