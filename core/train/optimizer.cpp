#include "spool/core/train/optimizer.h"

#include <cmath>
#include <unordered_map>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/bypass.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tensor/view.h"
#include "spool/core/train/optimizer_state.h"
#include "spool/core/train/updating.h"

namespace spool {
namespace {

void check_group_setting(double value) {
  if (!std::isfinite(value) || value < 0)
    fail("lr_scale and weight_decay must be numbers of at least 0, not {}", value);
}

void visit_group(Visitor& v, const std::string& name, std::optional<GroupOptions>& group) {
  if (!group) return;
  GroupOptions& options = *group;
  v(name + ".lr_scale", options.lr_scale);
  v(name + ".weight_decay", options.weight_decay);
}

}  // namespace

Optimizer::Optimizer(Parameters parameters, double lr)
    : parameters_(std::move(parameters)), holdings_(parameters_.size()) {
  if (parameters_.size() == 0) fail("the optimizer was given no parameters");
  const Device device = parameters_.begin()->parameter.device();
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.device() != device)
      fail("'{}' is on {}, and the parameters before it on {}", name, parameter.device(), device);
  }
  exact_lr_ = state_["lr"] = empty({}, {DType::f64, device});
  rounded_lr_ = empty({}, {DType::f32, device});
  set_lr(lr);
  detail::register_optimizer(*this, exact_lr_);
}

Optimizer::~Optimizer() { detail::unregister_optimizer(*this); }

void Optimizer::set_lr(double lr) {
  if (!std::isfinite(lr) || lr < 0) fail("lr must be a number of at least 0, not {}", lr);
  copy(Runtime::on(exact_lr_.device()).backend(), lr, exact_lr_);
}

std::vector<std::size_t> Optimizer::places_of(const Parameters& group,
                                              std::string_view caller) const {
  const auto identity = [](const Tensor& x) { return detail::fields(x).storage.get(); };
  std::unordered_map<const void*, std::size_t> places;
  for (const auto& [name, parameter] : parameters_)
    places.emplace(identity(parameter), places.size());
  std::vector<std::size_t> found;
  for (const auto& [name, parameter] : group) {
    if (!places.contains(identity(parameter)))
      fail("{}: '{}' is not one of the optimizer's parameters", caller, name);
    found.push_back(places.at(identity(parameter)));
  }
  return found;
}

void Optimizer::set_group(const Parameters& group, const GroupOptions& options) {
  check_group_setting(options.lr_scale);
  check_group_setting(options.weight_decay.value_or(0));
  for (const std::size_t n : places_of(group, "set_group")) holdings_[n].group = options;
  detail::settings_changed();
}

void Optimizer::set_lr_scale(const Parameters& group, double lr_scale) {
  check_group_setting(lr_scale);
  for (const std::size_t n : places_of(group, "set_lr_scale")) {
    std::optional<GroupOptions>& own = holdings_[n].group;
    own = GroupOptions{lr_scale, own.value_or(GroupOptions()).weight_decay};
  }
  detail::settings_changed();
}

void Optimizer::set_weight_decay(const Parameters& group, double weight_decay) {
  check_group_setting(weight_decay);
  for (const std::size_t n : places_of(group, "set_weight_decay")) {
    std::optional<GroupOptions>& own = holdings_[n].group;
    own = GroupOptions{own.value_or(GroupOptions()).lr_scale, weight_decay};
  }
  detail::settings_changed();
}

void Optimizer::step() {
  const std::map<std::size_t, Rows> sparse = rows_to_update();
  std::optional<detail::Updating> updating;
  if (Runtime::on(exact_lr_.device()).backend().finds_faults_late()) updating.emplace();
  static const Formula scale = [](Value rate, Value factor) { return rate * factor; };
  Backend& backend = Runtime::on(exact_lr_.device()).backend();
  copy(backend, exact_lr_, rounded_lr_);
  std::size_t n = 0;
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.has_grad()) {
      make_lacking_state(n, parameter);
      Tensor lr = parameter.dtype() == DType::f64 ? exact_lr_ : rounded_lr_;
      if (const std::optional<GroupOptions>& group = holdings_[n].group) {
        lr = backend.empty_like(lr);
        run(backend, scale, {exact_lr_, group->lr_scale}, {lr});
      }
      const Tensor& is_real = detail::parameter_state(parameter).grad_is_real;
      if (sparse.contains(n)) {
        update_rows(sparse.at(n), backend, n, parameter, lr);
      } else if (is_real.defined()) {
        update_if(is_real, backend, n, parameter, gradient_for_update(parameter), lr);
      } else {
        update(backend, n, parameter, gradient_for_update(parameter), lr);
      }
      parameter.clear_grad();
    }
    ++n;
  }
}

// A half-precision parameter's gradient may be a sum in f32, which rounding could make infinite.
// Spool's optimizers take it as it is. Others, which have no kinds of state, may expect it rounded.
Tensor Optimizer::gradient_for_update(const Parameter& weight) const {
  const detail::ParameterState& held = detail::parameter_state(weight);
  return kinds_.empty() || held.grad_rows.defined() ? weight.grad() : held.grad;
}

void Optimizer::update_if(const Tensor& condition, Backend& backend, std::size_t n,
                          const Tensor& weight, const Tensor& gradient, const Tensor& lr) {
  static const Formula choose = [](Value keeps, Value now, Value before) {
    return select(keeps, now, before);
  };
  std::vector<std::pair<Tensor, Tensor>> changing = {{weight, view::of(weight).clone()}};
  for (const std::vector<Tensor>& state : added_) changing.emplace_back(state[n], state[n].clone());
  for (const Tensor& state : holdings_[n].state) {
    if (state.defined()) changing.emplace_back(state, state.clone());
  }
  update(backend, n, weight, gradient, lr);
  for (const auto& [now, before] : changing) run(backend, choose, {condition, now, before}, {now});
}

void Optimizer::clear_grads() {
  for (const auto& [name, parameter] : parameters_) parameter.clear_grad();
}

void Optimizer::visit(Visitor& v) {
  for (auto& [name, tensor] : state_) v(name, tensor);
  visit_holdings(v, holdings_);
}

void Optimizer::visit_holdings(Visitor& v, std::vector<Holdings>& holdings) const {
  auto next = holdings.begin();
  for (const auto& [name, parameter] : parameters_) {
    auto& [group, state] = *next++;
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind)
      v(name + "." + kinds_[kind].name, state[kind]);
    visit_group(v, name, group);
  }
}

Tensor Optimizer::zero_moments(const Tensor& parameter) {
  Backend& backend = Runtime::on(parameter.device()).backend();
  Tensor moments =
      backend.empty(parameter.shape(), parameter.strides(), compute_dtype(parameter.dtype()));
  copy(backend, 0, moments);
  return moments;
}

Tensor Optimizer::zero_counter(const Tensor& parameter) {
  return zeros({}, {DType::i64, parameter.device()});
}

std::vector<Tensor> Optimizer::add_state(std::string_view name, MakeState make) {
  std::vector<Tensor> tensors;
  for (const NamedParameter& named : parameters_) {
    tensors.push_back(state_[fmt::format("{}.{}", named.name, name)] = make(named.parameter));
  }
  return added_.emplace_back(std::move(tensors));
}

std::vector<Tensor> Optimizer::add_moments(std::string_view name) {
  return add_state(name, zero_moments);
}

std::vector<Tensor> Optimizer::add_counters(std::string_view name) {
  return add_state(name, zero_counter);
}

void Optimizer::add_state_kind(const StateKind& kind) {
  kinds_.push_back(kind);
  std::size_t n = 0;
  for (const auto& [name, parameter] : parameters_) {
    Tensor& state = holdings_[n].state.emplace_back();
    if (!parameter.is_frozen() && lacks_state(n, kinds_.size() - 1)) state = kind.make(parameter);
    ++n;
  }
}

bool Optimizer::lacks_state(std::size_t n, std::size_t kind) const {
  const double* setting = kinds_[kind].setting;
  return !holdings_[n].state[kind].defined() && (setting == nullptr || *setting > 0);
}

void Optimizer::make_lacking_state(std::size_t n, const Tensor& parameter) {
  for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
    if (!lacks_state(n, kind)) continue;
    // Within a replayed body, a plan would set the state to zero again at every run.
    const detail::Bypass bypass;
    holdings_[n].state[kind] = kinds_[kind].make(parameter);
  }
}

}  // namespace spool
