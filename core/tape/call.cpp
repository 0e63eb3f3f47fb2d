#include "spool/core/tape/call.h"

#include "spool/core/layer/engine.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/layer_call.h"
#include "spool/core/tape/tape.h"
#include "spool/core/tape/timing.h"

namespace spool {
namespace {

/// Checks the parameters, and that the inputs are there.
void check_call(AnyLayer& layer, std::span<const Argument> inputs) {
  Fields::check(layer);
  const Ports& ports = layer.info().inputs;
  const int count = static_cast<int>(inputs.size());
  if (ports.ends_in_list() ? count < ports.size() : count != ports.size()) {
    fail("it takes {}{} input(s), not {}", ports.ends_in_list() ? "at least " : "", ports.size(),
         count);
  }
  for (int n = 0; n < count; ++n) {
    if (!inputs[n].tensor().defined() && !ports[n].is_optional)
      fail("{} is an undefined tensor", ports.name_of(n));
  }
}

}  // namespace

namespace detail {

void LayerCall::proceed() {
  while (next_observer_ != nullptr) {
    if (std::exchange(next_observer_, next_observer_->next())->take_call(*this)) return;
  }
  run();
}

void LayerCall::run() {
  infer_outputs(layer, inputs, outputs);

  Runtime& runtime = find_runtime();
  TapeContents* tape = innermost(thread_state.tape);
  Forward forward(layer.info(), runtime, current_mode(), inputs, outputs);
  if (tape != nullptr) forward.node_ = tape->begin_node(layer, inputs, outputs);
  const PauseRecording pause;  // a layer that calls others is still one node
  try {
    compute(runtime, forward);
  } catch (...) {
    if (forward.node_ != nullptr) tape->release(*forward.node_);
    throw;
  }
  node = forward.node_;
  if (node != nullptr) tape->finish_node(*node, layer, outputs);
  if (forward.overwritten_ != nullptr) leave_undefined(*forward.overwritten_);
}

void LayerCall::compute(Runtime& runtime, Forward& forward) const {
  const LayerInfo& info = layer.info();
  if (held != nullptr) forward.holding_ = restore_held(forward);
  timed(runtime, info, Pass::forward, [&] { layer.forward(forward); });
  for (int n = 0; n < std::ssize(outputs); ++n) {
    if (!outputs[n].has_data()) fail("forward did not fill {}", info.outputs.name_of(n));
    if (held == nullptr || forward.holding_ || !info.outputs[n].is_held) continue;
    held->values.push_back(outputs[n]);
    ++held->next;
  }
}

Runtime& LayerCall::find_runtime() const {
  const Device* device = nullptr;
  for (int n = 0; n < std::ssize(inputs); ++n) {
    const Tensor& input = inputs[n].tensor();
    if (!input.defined()) continue;
    if (device == nullptr) {
      device = &input.device();
    } else if (input.device() != *device) {
      fail("{} is on {}, and the inputs before it on {}", layer.info().inputs.name_of(n),
           input.device(), *device);
    }
  }
  return device != nullptr ? Runtime::on(*device) : Runtime::current();
}

bool LayerCall::restore_held(Forward& forward) const {
  const bool is_repeat = held->next < held->values.size();
  for (int n = 0; is_repeat && n < std::ssize(outputs); ++n) {
    if (layer.info().outputs[n].is_held) forward.set_output(n, held->values.at(held->next++));
  }
  return is_repeat;
}

}  // namespace detail

std::vector<Tensor> call_all(AnyLayer& layer, List<Argument> inputs) {
  return detail::in_name_of(layer.info(), [&] {
    check_call(layer, inputs);
    std::vector<Tensor> outputs(layer.output_count());
    detail::LayerCall(layer, inputs, outputs).proceed();
    return outputs;
  });
}

Tensor call(AnyLayer& layer, List<Argument> inputs) {
  return detail::in_name_of(layer.info(), [&] {
    check_call(layer, inputs);
    const std::size_t count = layer.output_count();
    Tensor result;
    if (count == 1) {
      detail::LayerCall(layer, inputs, {&result, 1}).proceed();
    } else {
      std::array<std::byte, 4 * sizeof(Tensor)> memory;
      std::pmr::monotonic_buffer_resource stack(memory.data(), memory.size());
      std::pmr::vector<Tensor> outputs(count, &stack);
      detail::LayerCall(layer, inputs, outputs).proceed();
      result = std::move(outputs.at(0));
    }
    return result;
  });
}

}  // namespace spool
