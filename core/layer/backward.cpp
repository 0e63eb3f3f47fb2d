#include "spool/core/layer/backward.h"

#include "spool/core/layer/layer.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tensor/view.h"

namespace spool {

using detail::Slot;

Backward::Backward(detail::Node& node, Runtime& runtime)
    : Context(node.layer->info(), runtime, node.mode), node_(node) {}

int Backward::input_count() const { return static_cast<int>(node_.inputs.size()); }
int Backward::output_count() const { return static_cast<int>(node_.outputs.size()); }

const Tensor& Backward::input(int n) const { return node_.inputs[n].slot->value; }
const Tensor& Backward::output(int n) const { return node_.outputs[n].slot->value; }

const Tensor& Backward::stashed(int n) const {
  if (n >= std::ssize(node_.stashed))
    fail("backward reads stash {}, which forward did not make", n);
  return node_.stashed[n].slot->value;
}

bool Backward::has_output_grad(int n) const { return node_.outputs[n].slot->grad.has_data(); }

const Tensor& Backward::output_grad(int n) {
  Slot& slot = *node_.outputs[n].slot;
  if (!slot.grad.has_data()) {
    const Tensor zero = backend().empty({}, slot.value.dtype());
    copy(0, zero);
    slot.grad = view::broadcast(zero, slot.value.shape());
  }
  return slot.grad;
}

bool Backward::wants(int n) const { return node_.inputs[n].wants_grad; }

Destination Backward::input_grad(int n) {
  Slot& slot = *node_.inputs[n].slot;
  if (!wants(n)) return {slot.value, Request::skip};
  const Slot& result = *node_.outputs[0].slot;
  if (!slot.grad.has_data() && info().inputs[n].is_in_place && !result.is_watched &&
      detail::can_stand_for(result.grad, slot.value)) {
    slot.grad = result.grad;
    slot.owns_grad = true;
    return slot.grad;
  }
  return slot.destination(backend());
}

Destination Backward::partial_input_grad(int n) {
  Slot& slot = *node_.inputs[n].slot;
  if (!wants(n)) return {slot.value, Request::skip};
  const Destination whole = slot.destination(backend());
  if (whole.request() == Request::write) copy(0, whole);
  return {slot.grad, Request::add};
}

void Backward::pass(int n, const Tensor& gradient) {
  if (!wants(n)) return;
  refuse_workspace(gradient);
  node_.inputs[n].slot->receive(backend(), gradient);
}

}  // namespace spool
