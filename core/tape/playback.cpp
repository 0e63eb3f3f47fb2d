// Reverse mode. Nodes lie in the order of their calls, so one loop from the last to the first
// reaches each only after all that use its outputs.

#include "spool/core/layer/engine.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tape/tape.h"

namespace spool::detail {
namespace {

bool is_stale(const Edge& edge) {
  return edge.is_kept && fields(edge.slot->value).storage->version != edge.version;
}

void check_unchanged(const Node& node) {
  const LayerInfo& info = node.layer->info();
  const auto refuse = [](std::string_view name) {
    fail("backward needs {}, which was overwritten after the forward pass", name);
  };
  for (int n = 0; n < std::ssize(node.inputs); ++n) {
    if (is_stale(node.inputs[n])) refuse(info.inputs.name_of(n));
  }
  for (int n = 0; n < std::ssize(node.outputs); ++n) {
    if (is_stale(node.outputs[n])) refuse(info.outputs.name_of(n));
  }
  for (const Edge& edge : node.stashed) {
    if (is_stale(edge)) refuse("a stashed tensor");
  }
}

void play(Node& node) {
  for (const Edge& output : node.outputs) {
    if (!output.slot->grad.has_data()) continue;
    const LayerInfo& info = node.layer->info();
    return in_name_of(info, [&] {
      check_unchanged(node);
      Runtime& runtime = Runtime::on(output.slot->grad.device());
      Backward backward(node, runtime);
      timed(runtime, info, &LayerTiming::backward, [&] { node.layer->backward(backward); });
    });
  }
}

/// Gives the slot a gradient that only it can see, laid out as its value is.
void take_ownership(Backend& backend, Slot& slot) {
  if (slot.owns_grad) return;
  if (!can_stand_for(slot.grad, slot.value)) {
    Tensor own = backend.empty_like(slot.value);
    copy(backend, slot.grad, own);
    slot.grad = std::move(own);
  }
  slot.owns_grad = true;
}

}  // namespace

Destination Slot::destination(Backend& backend) {
  if (grad.has_data()) {
    take_ownership(backend, *this);
    return {grad, Request::add};
  }
  describe(grad, value.shape(), value.strides(), value.dtype());
  if (!value.is_contiguous()) fields(grad).strides = dense_strides(value.shape(), value.strides());
  give_storage(backend, grad);
  owns_grad = true;
  return {grad, Request::write};
}

void Slot::receive(Backend& backend, const Tensor& gradient) {
  if (gradient.shape() != value.shape()) {
    fail("a tensor of {} was given a gradient of {}", value.shape(), gradient.shape());
  }
  if (grad.has_data() || gradient.dtype() != value.dtype())
    return copy(backend, gradient, destination(backend));
  grad = gradient;
  fields(grad).origin = {};
  fields(grad).is_parameter = false;
  owns_grad = false;
}

void Recording::backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients) {
  if (is_consumed_) fail("backward: this tape has been played already");
  if (outputs.size() != gradients.size()) {
    fail("backward: {} tensors were given {} gradients", outputs.size(), gradients.size());
  }
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    if (!follows(outputs[n])) {
      fail(
          "backward: the tensor {} is not on this tape: it must be computed while the tape is "
          "open, from a parameter or a watched tensor",
          outputs[n].shape());
    }
    if (gradients[n].shape() != outputs[n].shape() ||
        gradients[n].device() != outputs[n].device()) {
      fail("backward: a tensor of {} on {} was given a gradient of {} on {}", outputs[n].shape(),
           outputs[n].device(), gradients[n].shape(), gradients[n].device());
    }
  }

  const PauseRecording pause;
  is_consumed_ = true;
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    slot_for(outputs[n]).receive(Runtime::on(outputs[n].device()).backend(), gradients[n]);
  }
  for (; last_node_ != nullptr; pop_node()) play(*last_node_);
}

void Recording::accumulate_into_parameters() {
  // All that can run out of memory comes before the first parameter changes.
  for (Slot* slot = last_parameter_; slot != nullptr; slot = slot->previous_parameter) {
    if (slot->grad.has_data()) take_ownership(Runtime::on(slot->grad.device()).backend(), *slot);
  }
  for (Slot* slot = last_parameter_; slot != nullptr; slot = slot->previous_parameter) {
    ParameterState& parameter = *fields(slot->value).storage->parameter;
    Tensor gradient = std::move(slot->grad);
    if (!gradient.has_data() || parameter.is_frozen) continue;
    const std::lock_guard guard(parameter.accumulating);
    if (parameter.grad.defined()) {
      copy(Runtime::on(gradient.device()).backend(), gradient, {parameter.grad, Request::add});
    } else {
      parameter.grad = std::move(gradient);
    }
  }
}

}  // namespace spool::detail
