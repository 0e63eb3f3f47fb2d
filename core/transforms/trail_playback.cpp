// Going back over a trail. adjoints.cpp has what each kind of operation does on the way.

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/transforms/trail.h"

namespace spool::detail {
namespace {

bool are_all_undefined(std::span<const Tensor> tensors) {
  return std::ranges::none_of(tensors, &Tensor::defined);
}

void go_back(const OperationStep& step, Shadows& shadows, bool is_linear) {
  std::vector<Tensor> dy(step.outputs.size());
  if (std::holds_alternative<operation::Scatter>(step.operation)) {
    // Its adjoint erases the gradient of the places that were written, and no others.
    const Place& target = step.outputs[0].place;
    if (!shadows.read(target).defined()) return;
    dy[0] = shadows.open(target);
    return add_input_gradients(step, dy, shadows, is_linear);
  }
  for (std::size_t n = dy.size(); n-- > 0;) {
    const auto& [place, depends, is_new, erases] = step.outputs[n];
    const Tensor gradient = shadows.read(place);
    if (!gradient.defined()) continue;
    const bool is_input_too = std::ranges::any_of(
        step.inputs,
        [&, buffer = place.buffer](const auto& x) { return x.place.buffer == buffer; });
    if (depends) dy[n] = erases || is_input_too ? copy_of(gradient) : gradient;
    if (erases) copy(shadows.backend_of(place), 0, shadows.open(place));
  }
  if (are_all_undefined(dy)) return;

  const OperationStep::Output& first = step.outputs[0];
  const bool is_owned = first.is_new && shadows.is_owned(first.place);
  for (const OperationStep::Output& output : step.outputs) {
    if (output.is_new) shadows.drop(output.place);
  }
  if (step.adjoints && step.adjoints->is_copy() && dy.size() == 1 && first.is_new &&
      step.inputs[0].place.shape == dy[0].shape())
    return shadows.add(step.inputs[0].place, dy[0], is_owned);
  add_input_gradients(step, dy, shadows, is_linear);
}

void go_back(const RuleStep& step, Shadows& shadows, bool /*is_linear*/) {
  std::vector<Tensor> dy;
  dy.reserve(step.outputs.size());
  for (const Place& output : step.outputs) dy.push_back(shadows.read(output));
  if (are_all_undefined(dy)) return;
  for (const Place& output : step.outputs) {
    if (output.is_followed()) shadows.drop(output);
  }

  // The layer adds straight into a shadow where it can, as it would into a tape's slot.
  std::vector<InputGradient> dx(step.inputs.size());
  std::vector<bool> is_direct(dx.size());
  for (std::size_t n = 0; n < dx.size(); ++n) {
    const Place& input = step.inputs[n];
    if (!input.is_followed()) continue;
    Tensor layout;
    describe(layout, input.shape, input.strides, DType::f32);
    is_direct[n] = is_dense(layout) && !shadows.takes_whole_term(input);
    dx[n] = {true, is_direct[n] ? shadows.open(input) : Tensor()};
  }
  step.pull_back(dy, dx);
  for (std::size_t n = 0; n < dx.size(); ++n) {
    if (!is_direct[n] && dx[n].tensor.defined())
      shadows.add(step.inputs[n], dx[n].tensor, dx[n].is_owned);
  }
}

}  // namespace

void Trail::pull_back(Shadows& shadows) const {
  for (auto step = steps.rbegin(); step != steps.rend(); ++step)
    std::visit([&](const auto& kind) { go_back(kind, shadows, is_linear); }, *step);
}

}  // namespace spool::detail
