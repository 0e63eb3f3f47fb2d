#include "spool/core/tape/parameter.h"

#include "spool/core/tape/contents.h"
#include "spool/core/tape/sparse_gradient.h"
#include "spool/core/tensor/view.h"

namespace spool {

Parameter::Parameter(Tensor initial)
    : Tensor(detail::is_unshared(initial) && detail::is_dense(initial)
                 ? std::move(initial)
                 : view::of(initial).clone()) {
  if (!is_floating(dtype())) fail("a parameter must have a floating dtype, not {}", dtype());
  detail::TensorFields& self = detail::fields(*this);
  self.origin = {};
  self.is_parameter = true;
  self.storage->parameter = std::make_shared<detail::ParameterState>();
}

detail::ParameterState& Parameter::state() const {
  if (!has_data() || !detail::fields(*this).is_parameter) fail("the parameter is undefined");
  return detail::parameter_state(*this);
}

bool Parameter::has_grad() const { return state().grad.defined(); }

Tensor Parameter::grad() const {
  if (!has_grad())
    fail("no gradient has reached the parameter {} since it was last cleared", shape());
  detail::ParameterState& held = state();
  if (is_sparse()) {
    const std::lock_guard guard(held.accumulating);
    detail::make_dense(held.grad, held.grad_rows, shape());
  }
  if (!is_half(dtype())) return held.grad;
  // The rounded sum replaces the one in f32, since the caller may write to it.
  const std::lock_guard guard(held.accumulating);
  if (held.grad.dtype() != dtype()) held.grad = detail::rounded_like(held.grad, *this);
  return held.grad;
}

void Parameter::clear_grad() const {
  detail::ParameterState& held = state();
  held.grad = held.grad_rows = held.grad_is_real = Tensor();
}

void Parameter::freeze() const {
  state().is_frozen = true;
  clear_grad();
}

void Parameter::unfreeze() const { state().is_frozen = false; }
bool Parameter::is_frozen() const { return state().is_frozen; }

void Parameter::make_sparse() const {
  if (is_sparse()) return;
  if (rank() != 2) fail("a sparse parameter must be [count, width], not {}", shape());
  detail::fields(*this).storage->parameter->is_sparse = true;
  detail::settings_changed();
}

bool Parameter::is_sparse() const {
  state();  // refuses an undefined one
  return detail::has_sparse_gradient(*this);
}

}  // namespace spool
