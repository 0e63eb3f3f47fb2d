#pragma once

#include <vector>

#include "spool/core/layer/layer.h"
#include "spool/core/runtime/observer.h"

namespace spool::detail {

/// The held outputs of one evaluation of a function, in order, for later ones to use again.
struct HeldOutputs {
  std::vector<Tensor> values;
  std::size_t next = 0;
};

/// One forward pass through one layer, on its way past the observers to the layer itself.
class LayerCall {
 public:
  LayerCall(AnyLayer& called, std::span<const Argument> given, std::span<Tensor> results)
      : layer(called), inputs(given), outputs(results) {}

  /// Hands the call to the next observer that takes it. After the last, it runs the layer.
  void proceed();

  AnyLayer& layer;
  std::span<const Argument> inputs;  // an observer may put others in their place for `proceed`
  const std::span<Tensor> outputs;
  HeldOutputs* held = nullptr;  // an observer may set it before `proceed`
  Node* node = nullptr;         // after `proceed`, unless no tape recorded the call

 private:
  void run();
  void compute(Runtime& runtime, Forward& forward) const;
  Runtime& find_runtime() const;
  bool restore_held(Forward& forward) const;

  Observer* next_observer_ = Observer::first();
};

}  // namespace spool::detail
