#include "spool/core/layer/call.h"

#include "spool/core/debug/checks.h"
#include "spool/core/layer/engine.h"
#include "spool/core/layer/shape_solver.h"
#include "spool/core/layer/timing.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tape/tape.h"

namespace spool {
namespace detail {

void infer_outputs(const AnyLayer& layer, std::span<const Argument> inputs,
                   std::span<Tensor> outputs) {
  Inference inference(layer.info(), inputs, outputs);
  layer.infer(inference);
  if (inference.output_count() != std::ssize(outputs)) {
    fail("infer states {} of {} outputs", inference.output_count(), outputs.size());
  }
}

/// One forward pass through one layer.
class LayerCall {
 public:
  /// Checks the parameters and that the inputs are there.
  LayerCall(AnyLayer& layer, std::span<const Argument> inputs)
      : layer_(layer), info_(layer.info()), inputs_(inputs) {
    Fields::check(layer);
    const int ports = info_.inputs.size();
    const int count = static_cast<int>(inputs.size());
    if (info_.inputs.ends_in_list() ? count < ports : count != ports) {
      fail("it takes {}{} input(s), not {}", info_.inputs.ends_in_list() ? "at least " : "", ports,
           count);
    }
    for (int n = 0; n < count; ++n) {
      if (!inputs[n].tensor().defined() && !info_.inputs[n].is_optional) {
        fail("{} is an undefined tensor", info_.inputs.name_of(n));
      }
    }
  }

  void run(std::span<Tensor> outputs) const {
    if (ShapeSolver* solver = innermost(thread_state.solver))
      return solver->add(layer_, inputs_, outputs);
    infer_outputs(layer_, inputs_, outputs);

    Runtime& runtime = find_runtime();
    Recording* recording = innermost(thread_state.recording);
    Forward forward(info_, runtime, current_mode(), inputs_, outputs);
    if (recording != nullptr) forward.node_ = recording->begin_node(layer_, inputs_, outputs);
    const PauseRecording pause;  // a layer that calls others is still one node

    try {
      thread_state.finite_check == nullptr ? compute(runtime, forward, outputs)
                                           : compute_and_check(runtime, forward, outputs);
    } catch (...) {
      if (forward.node_ != nullptr) recording->release(*forward.node_);
      throw;
    }
    if (forward.node_ != nullptr) recording->finish_node(*forward.node_, layer_, outputs);
    if (forward.overwritten_ == nullptr) return;
    fields(*forward.overwritten_).storage = {};
    fields(*forward.overwritten_).defined = false;
  }

 private:
  void compute(Runtime& runtime, Forward& forward, std::span<Tensor> outputs) const {
    HeldOutputs* held = innermost(thread_state.held);
    if (held != nullptr) forward.holding_ = restore_held(*held, forward, outputs);
    timed(runtime, info_, Pass::forward, [&] { layer_.forward(forward); });
    for (int n = 0; n < std::ssize(outputs); ++n) {
      if (!outputs[n].has_data()) fail("forward did not fill {}", info_.outputs.name_of(n));
      if (held == nullptr || forward.holding_ || !info_.outputs[n].is_held) continue;
      held->values.push_back(outputs[n]);
      ++held->next;
    }
  }

  [[gnu::noinline]] void compute_and_check(Runtime& runtime, Forward& forward,
                                           std::span<Tensor> outputs) const {
    const ForwardCheck check(info_, inputs_);
    if (forward.node_ != nullptr)
      forward.node_->recording.note_caller(*forward.node_, check.stack());
    compute(runtime, forward, outputs);
    check.check(outputs);
  }

  Runtime& find_runtime() const {
    const Device* device = nullptr;
    for (int n = 0; n < std::ssize(inputs_); ++n) {
      const Tensor& input = inputs_[n].tensor();
      if (!input.defined()) continue;
      if (device == nullptr) {
        device = &input.device();
      } else if (input.device() != *device) {
        fail("{} is on {}, and the inputs before it on {}", info_.inputs.name_of(n), input.device(),
             *device);
      }
    }
    return device != nullptr ? Runtime::on(*device) : Runtime::current();
  }

  bool restore_held(HeldOutputs& held, Forward& forward, std::span<Tensor> outputs) const {
    const bool is_repeat = held.next < held.values.size();
    for (int n = 0; is_repeat && n < std::ssize(outputs); ++n) {
      if (info_.outputs[n].is_held) forward.set_output(n, held.values.at(held.next++));
    }
    return is_repeat;
  }

  const AnyLayer& layer_;
  const LayerInfo& info_;
  std::span<const Argument> inputs_;
};

}  // namespace detail

std::vector<Tensor> call_all(AnyLayer& layer, List<Argument> inputs) {
  return detail::in_name_of(layer.info(), [&] {
    const detail::LayerCall pass(layer, inputs);
    std::vector<Tensor> outputs(layer.output_count());
    pass.run(outputs);
    return outputs;
  });
}

Tensor call(AnyLayer& layer, List<Argument> inputs) {
  return detail::in_name_of(layer.info(), [&] {
    const detail::LayerCall pass(layer, inputs);
    const std::size_t count = layer.output_count();
    Tensor result;
    if (count == 1) {
      pass.run({&result, 1});
    } else {
      std::array<std::byte, 4 * sizeof(Tensor)> room;
      std::pmr::monotonic_buffer_resource stack(room.data(), room.size());
      std::pmr::vector<Tensor> outputs(count, &stack);
      pass.run(outputs);
      result = std::move(outputs.at(0));
    }
    return result;
  });
}

}  // namespace spool
