#include "spool/core/debug/finite_check.h"

#include "spool/core/backend/run.h"
#include "spool/core/debug/call_stack.h"
#include "spool/core/layer/layer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/layer_call.h"

namespace spool {

namespace {

/// From the most harmless.
enum class Special : std::uint8_t { none, minus_infinity, infinity, nan };

Special worst_in(const Tensor& x) {
  static const Formula worst = [](Value a) {
    const Value is_infinite = abs(a) == std::numeric_limits<double>::infinity();
    return max(select(is_nan(a), 3.0, select(is_infinite, select(a > 0, 2.0, 1.0), 0.0)));
  };
  if (!x.has_data() || !is_floating(x.dtype()) || x.count() == 0) return Special::none;
  Backend& backend = Runtime::on(x.device()).backend();
  const Tensor result = backend.empty({}, DType::u8);
  run(backend, worst, {x}, {result});
  return static_cast<Special>(result.item<std::uint8_t>());
}

std::string holding(const std::string& name, const Tensor& x, Special special) {
  constexpr std::array words = {"", "-inf", "inf", "NaN"};
  return fmt::format("{} {} holds {}", name, x.shape(),
                     words.at(static_cast<std::size_t>(special)));
}

}  // namespace

class FiniteCheck::Checker final : detail::Observer {
  bool take_call(detail::LayerCall& call) override {
    if (detail::find_transform() != nullptr) return false;  // its tensors may have no values
    const LayerInfo& info = call.layer.info();
    const detail::CallStack stack = detail::CallStack::here();
    // The inputs are looked at first, since the layer may overwrite them.
    Special allowed = Special::none;
    std::string bad_input;
    for (int n = 0; n < std::ssize(call.inputs); ++n) {
      const Tensor& input = call.inputs[n].tensor();
      const Special special = worst_in(input);
      if (special == Special::minus_infinity) allowed = special;
      if (special > Special::minus_infinity)
        bad_input = ", and before the call " + holding(info.inputs.name_of(n), input, special);
    }

    call.proceed();
    if (call.node != nullptr)
      call.node->stack = call.node->tape.arena().make<detail::CallStack>(stack);
    for (int n = 0; n < std::ssize(call.outputs); ++n) {
      const Special special = worst_in(call.outputs[n]);
      if (special <= allowed) continue;
      fail("{}{}; called {}", holding(info.outputs.name_of(n), call.outputs[n], special), bad_input,
           stack.users_line());
    }
    return true;
  }

  void after_backward(const detail::Node& node) override {
    if (detail::find_transform() != nullptr) return;
    for (int n = 0; n < std::ssize(node.inputs); ++n) {
      const detail::Edge& input = node.inputs[n];
      const detail::Gradient* gradient = input.wants_grad ? input.slot->grad : nullptr;
      const Special special = gradient != nullptr ? worst_in(gradient->tensor) : Special::none;
      if (special == Special::none) continue;
      fail("in backward, the gradient of {}; called {}",
           holding(node.layer->info().inputs.name_of(n), gradient->tensor, special),
           node.stack != nullptr ? node.stack->users_line() : "before the check began");
    }
  }
};

FiniteCheck::FiniteCheck() : checker_(std::make_unique<Checker>()) {}
FiniteCheck::~FiniteCheck() = default;

}  // namespace spool
