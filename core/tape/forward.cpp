// How the tape serves `Keep` and `Forward`, which core/layer declares as part of the layer
// contract.

#include "spool/core/layer/forward.h"

#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/recompute.h"

namespace spool {

bool Keep::wants(int n) const { return detail::at_port(node_.inputs, n).wants_grad; }
bool Keep::training() const { return node_.mode == Mode::training; }
void Keep::input(int n) { detail::at_port(node_.inputs, n).is_kept = true; }
void Keep::output(int n) { detail::at_port(node_.outputs, n).is_kept = true; }

void Keep::inputs() {
  for (detail::Edge& edge : node_.inputs) edge.is_kept = true;
}

void Keep::everything() {
  inputs();
  for (detail::Edge& edge : node_.outputs) edge.is_kept = true;
}

void Keep::unrounded_output() { is_half(first_output_) ? inputs() : output(); }

const Tensor& Forward::output(int n) {
  Tensor& result = detail::at_port(outputs_, n);
  if (result.has_data()) return result;
  if (Tensor* input = n == 0 ? find_overwritable(result) : nullptr) {
    detail::fields(result).storage = detail::fields(*input).storage;
    detail::fields(result).offset = detail::fields(*input).offset;
    overwritten_ = input;
  } else {
    detail::give_storage(backend(), result);
  }
  return result;
}

// An input that backward needs is on the tape by now, and so no longer has a sole owner.
Tensor* Forward::find_overwritable(const Tensor& result) const {
  for (int n = 0; n < input_count(); ++n) {
    Tensor* input = inputs_[n].moved();
    if (input == nullptr || !info().inputs[n].is_in_place || !detail::can_stand_for(*input, result))
      continue;
    int uses = 0;
    for (const Argument& other : inputs_) uses += static_cast<int>(&other.tensor() == input);
    if (uses == 1) return input;
  }
  return nullptr;
}

void Forward::set_output(int n, Tensor tensor) {
  Tensor& result = detail::at_port(outputs_, n);
  if (tensor.shape() != result.shape() || tensor.dtype() != result.dtype()) {
    fail("forward gives {}{} for {}, but infer said {}{}", tensor.dtype(), tensor.shape(),
         info().outputs.name_of(n), result.dtype(), result.shape());
  }
  refuse_workspace(tensor);
  result = std::move(tensor);
  detail::fields(result).origin = {};
  detail::fields(result).is_parameter = false;
}

Tensor Forward::stash(Tensor tensor) {
  refuse_workspace(tensor);
  if (node_ != nullptr) node_->tape.stash(*node_, tensor);
  return tensor;
}

bool Forward::is_repeat() const { return detail::is_recomputing(); }

Random& Forward::random() const {
  if (!info().resources.random)
    fail("it draws random numbers without `.resources = {{.random = true}}`");
  return runtime().random();
}

}  // namespace spool
