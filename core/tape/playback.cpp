// Reverse mode. Nodes lie in the order of their calls, so one loop from the last to the first
// reaches each only after all that use its outputs.

#include "spool/core/layer/engine.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/sparse_gradient.h"
#include "spool/core/tape/tape.h"
#include "spool/core/tape/timing.h"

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

/// Terms are counted before a layer runs, so that no gradient changes its dtype while the layer
/// holds a destination in it.
void count_term(Slot& slot) {
  if (is_half(slot.value.dtype()) && slot.terms < many_terms) ++slot.terms;
}

/// The dtype in which the slot's next term is to be added.
DType sum_dtype(const Slot& slot) {
  const DType dtype = slot.value.dtype();
  if (!is_half(dtype)) return dtype;
  if (slot.terms == many_terms) return DType::f32;
  return slot.grad != nullptr ? slot.grad->tensor.dtype() : dtype;
}

/// Whether the slot can hold this gradient without converting it.
bool can_hold(const Slot& slot, const Tensor& gradient) {
  const DType dtype = slot.value.dtype();
  return gradient.dtype() == dtype || gradient.dtype() == compute_dtype(dtype);
}

/// Whether the memory of `spare` is free, and laid out as the slot's value is.
bool is_free_for(const Tensor& spare, const Slot& slot) {
  return is_unshared(spare) && spare.shape() == slot.value.shape() &&
         spare.strides() == slot.value.strides() && is_dense(spare);
}

Tensor converted(Backend& backend, const Tensor& gradient, const Tensor& value, DType dtype) {
  Tensor result =
      backend.empty(value.shape(), dense_strides(value.shape(), value.strides()), dtype);
  copy(backend, gradient, result);
  return result;
}

/// A long tape has left the cache by the time it is played. This fetches the nodes a little way
/// ahead, which lie just below in the arena, and the storage that the next one will read.
void fetch_ahead(const Node& node) {
  const std::uintptr_t here = reinterpret_cast<std::uintptr_t>(&node);
  for (std::uintptr_t below = 1024; below < 1536; below += 64) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the arena, and is never read
    __builtin_prefetch(reinterpret_cast<void*>(here - below));
  }
  if (node.previous == nullptr) return;
  for (const std::span<Edge> edges : {node.previous->inputs, node.previous->outputs}) {
    for (const Edge& edge : edges) {
      if (edge.is_kept) __builtin_prefetch(fields(edge.slot->value).storage->block.get());
    }
  }
}

/// Gives the slot a gradient that only it can see, laid out as its value is.
void take_ownership(Backend& backend, const Slot& slot) {
  Gradient& gradient = *slot.grad;
  const DType dtype = sum_dtype(slot);
  if (gradient.tensor.dtype() != dtype ||
      !(gradient.is_owned || is_free_for(gradient.tensor, slot)))
    gradient.tensor = converted(backend, gradient.tensor, slot.value, dtype);
  gradient.is_owned = true;
}

}  // namespace

void play(Node& node) {
  for (const Edge& output : node.outputs) {
    if (output.slot->grad == nullptr) continue;
    const LayerInfo& info = node.layer->info();
    return in_name_of(info, [&] {
      check_unchanged(node);
      for (const Edge& input : node.inputs) count_term(*input.slot);
      Runtime& runtime = Runtime::on(output.slot->grad->tensor.device());
      Backward backward(node, runtime);
      timed(runtime, info, Pass::backward, [&] { node.layer->backward(backward); });
      for (Observer* observer = Observer::first(); observer != nullptr; observer = observer->next())
        observer->after_backward(node);
    });
  }
}

Tensor rounded_like(const Tensor& gradient, const Tensor& value) {
  return converted(Runtime::on(gradient.device()).backend(), gradient, value, value.dtype());
}

bool TapeContents::take_over(Slot& slot, const Tensor& spare) {
  if (slot.grad != nullptr || !can_hold(slot, spare) || !is_free_for(spare, slot) ||
      size_of(spare.dtype()) < size_of(sum_dtype(slot)))
    return false;
  Gradient& gradient = add_gradient(slot);
  gradient.tensor = spare;
  gradient.is_owned = true;
  return true;
}

Destination TapeContents::destination(Backend& backend, Slot& slot) {
  if (slot.grad != nullptr) {
    take_ownership(backend, slot);
    return {slot.grad->tensor, Request::add};
  }
  const Tensor& value = slot.value;
  const DType dtype = sum_dtype(slot);
  Gradient& gradient = add_gradient(slot);
  describe(gradient.tensor, value.shape(), value.strides(), dtype);
  if (!value.is_contiguous())
    fields(gradient.tensor).strides = dense_strides(value.shape(), value.strides());
  give_storage(backend, gradient.tensor);
  gradient.is_owned = true;
  return {gradient.tensor, Request::write};
}

void TapeContents::receive(Backend& backend, Slot& slot, const Tensor& given) {
  if (given.shape() != slot.value.shape())
    fail("a tensor of {} was given a gradient of {}", slot.value.shape(), given.shape());
  if (slot.grad != nullptr || !can_hold(slot, given) || !given.has_data()) {
    return copy(backend, given, destination(backend, slot));
  }
  Gradient& gradient = add_gradient(slot);
  gradient.tensor = given;
  fields(gradient.tensor).origin = {};
  fields(gradient.tensor).is_parameter = false;
  gradient.is_owned = false;
}

void TapeContents::backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients) {
  if (is_consumed_) fail("backward: this tape has been played already");
  if (outputs.size() != gradients.size()) {
    fail("backward: {} tensors were given {} gradients", outputs.size(), gradients.size());
  }
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    if (!follows(outputs[n])) {
      fail(
          "backward: the tensor {} is not on this tape: it must be computed while the tape is "
          "open, from a parameter or a watched tensor; another tape's gradient is a constant, so "
          "to differentiate a gradient, take it with grad(f, x)",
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
  stand_ins.clear();
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    Slot& slot = slot_for(outputs[n]);
    count_term(slot);
    receive(Runtime::on(outputs[n].device()).backend(), slot, gradients[n]);
  }
  if (listener != nullptr) return play_for_listener();
  for (; last_node_ != nullptr; pop_node()) {
    fetch_ahead(*last_node_);
    play(*last_node_);
  }
  settle_rows();
}

// Parameters are listed from the last that was met to the first, which is the order of finishing.
void TapeContents::play_for_listener() {
  (*listener->value)();
  for (Slot* slot = last_parameter_; slot != nullptr; slot = slot->previous_parameter) {
    for (; last_node_ != slot->before_first_use; pop_node()) {
      fetch_ahead(*last_node_);
      play(*last_node_);
    }
    slot->is_finished = true;
    (*listener->value)();
  }
  for (; last_node_ != nullptr; pop_node()) play(*last_node_);
}

bool TapeContents::has_finished(const Tensor& parameter) const {
  const Slot* slot = find(parameter);
  return slot == nullptr || slot->is_finished;
}

Tensor TapeContents::take_gradient(const Tensor& parameter) {
  Slot* slot = find(parameter);
  if (slot == nullptr || slot->grad == nullptr) return {};
  return std::move(std::exchange(slot->grad, nullptr)->tensor);
}

void TapeContents::accumulate_into_parameters() {
  // All that can run out of memory comes before the first parameter changes.
  for (Slot* slot = last_parameter_; slot != nullptr; slot = slot->previous_parameter) {
    if (slot->grad == nullptr || slot->grad->rows.defined()) continue;
    if (is_half(slot->value.dtype())) {
      // The sum over several backward passes is kept in f32, in the memory of this pass's term.
      ParameterState& parameter = parameter_state(slot->value);
      const std::lock_guard guard(parameter.accumulating);
      if (parameter.grad.defined() && is_half(parameter.grad.dtype())) slot->terms = many_terms;
    }
    take_ownership(Runtime::on(slot->value.device()).backend(), *slot);
  }
  for (Slot* slot = last_parameter_; slot != nullptr; slot = slot->previous_parameter) {
    ParameterState& parameter = parameter_state(slot->value);
    if (slot->grad == nullptr || parameter.is_frozen) continue;
    Tensor gradient = std::move(slot->grad->tensor);
    const std::lock_guard guard(parameter.accumulating);
    if (slot->grad->rows.defined() || parameter.grad_rows.defined()) {
      accumulate_rows(parameter, gradient, std::exchange(slot->grad->rows, {}),
                      slot->value.shape());
    } else if (parameter.grad.defined()) {
      if (is_half(parameter.grad.dtype()) && !is_half(gradient.dtype()))
        std::swap(parameter.grad, gradient);
      copy(Runtime::on(gradient.device()).backend(), gradient, {parameter.grad, Request::add});
    } else {
      parameter.grad = std::move(gradient);
    }
    if (parameter.grad_is_real.defined()) parameter.grad_is_real = Tensor();
  }
}

}  // namespace spool::detail
