// How the tape serves `Backward`, which core/layer declares as part of the layer contract.

#include "spool/core/layer/backward.h"

#include "spool/core/layer/layer.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tensor/view.h"

namespace spool {

using detail::Slot;

Backward::Backward(detail::Node& node, Runtime& runtime)
    : Context(node.layer->info(), runtime, node.mode), node_(node) {}

int Backward::input_count() const { return static_cast<int>(node_.inputs.size()); }
int Backward::output_count() const { return static_cast<int>(node_.outputs.size()); }

const Tensor& Backward::input(int n) const { return detail::at_port(node_.inputs, n).slot->value; }
const Tensor& Backward::output(int n) const {
  return detail::at_port(node_.outputs, n).slot->value;
}

const Tensor& Backward::stashed(int n) const {
  return detail::at_port(node_.stashed, n).slot->value;
}

const Tensor& Backward::unrounded_output(const Formula& value, List<Operand> inputs,
                                         const RunOptions& options) {
  const Tensor& y = output();
  if (!is_half(y.dtype())) return y;
  unrounded_ = std::make_unique<Tensor>(
      backend().empty(y.shape(), dense_strides(y.shape(), y.strides()), DType::f32));
  run(value, inputs, {*unrounded_}, options);
  return *unrounded_;
}

bool Backward::has_output_grad(int n) const {
  return detail::at_port(node_.outputs, n).slot->grad != nullptr;
}

const Tensor& Backward::output_grad(int n) {
  const Tensor& gradient = unrounded_output_grad(n);
  const Slot& slot = *node_.outputs[n].slot;
  if (gradient.dtype() != slot.value.dtype()) {
    slot.grad->tensor = detail::rounded_like(gradient, slot.value);
    slot.grad->is_owned = true;
  }
  return slot.grad->tensor;
}

const Tensor& Backward::unrounded_output_grad(int n) {
  Slot& slot = *detail::at_port(node_.outputs, n).slot;
  if (slot.grad == nullptr) {
    const Tensor zero = backend().empty({}, slot.value.dtype());
    copy(0, zero);
    node_.tape.receive(backend(), slot, view::broadcast(zero, slot.value.shape()));
  }
  return slot.grad->tensor;
}

bool Backward::wants(int n) const { return detail::at_port(node_.inputs, n).wants_grad; }

Destination Backward::input_grad(int n) {
  Slot& slot = *detail::at_port(node_.inputs, n).slot;
  if (!wants(n)) return {slot.value, Request::skip};
  const Slot& result = *node_.outputs[0].slot;
  if (info().inputs[n].is_in_place && result.grad != nullptr && !result.is_watched &&
      node_.tape.take_over(slot, result.grad->tensor))
    return slot.grad->tensor;
  return node_.tape.destination(backend(), slot);
}

Destination Backward::partial_input_grad(int n) {
  Slot& slot = *detail::at_port(node_.inputs, n).slot;
  if (!wants(n)) return {slot.value, Request::skip};
  const Destination whole = node_.tape.destination(backend(), slot);
  if (whole.request() == Request::write) copy(0, whole);
  return {whole.tensor(), Request::add};
}

void Backward::pass(int n, const Tensor& gradient) {
  if (!wants(n)) return;
  refuse_workspace(gradient);
  node_.tape.receive(backend(), *detail::at_port(node_.inputs, n).slot, gradient);
}

void Backward::pass_rows(int n, const Tensor& rows, const Tensor& values) {
  if (!wants(n)) return;
  refuse_workspace(rows);
  refuse_workspace(values);
  if (!node_.tape.receive_rows(*detail::at_port(node_.inputs, n).slot, rows, values))
    backend().scatter_add(values, {0, rows, Tensor()}, input_grad(n));
}

}  // namespace spool
