#include "spool/core/transforms/level.h"

#include <algorithm>

#include "spool/core/runtime/runtime.h"
#include "spool/core/swapped.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/layer_call.h"
#include "spool/core/tape/tape.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

/// Plays one node from these gradients, and leaves it as it was.
void play_again(Node& node, std::span<const Tensor> dy, std::span<InputGradient> dx) {
  const auto start = [&](Slot& slot, const Tensor& gradient, bool is_owned) {
    node.tape.drop_gradient(slot);
    slot.terms = 0;
    if (!gradient.defined()) return;
    Gradient& held = node.tape.add_gradient(slot);
    held.tensor = view::of(gradient);
    held.is_owned = is_owned;
  };
  for (std::size_t n = 0; n < dy.size(); ++n) start(*node.outputs[n].slot, dy[n], false);
  for (std::size_t n = 0; n < dx.size(); ++n) {
    node.inputs[n].wants_grad = dx[n].is_wanted;
    start(*node.inputs[n].slot, dx[n].tensor, true);
  }
  play(node);
  for (std::size_t n = 0; n < dx.size(); ++n) {
    Slot& slot = *node.inputs[n].slot;
    if (slot.grad != nullptr) dx[n] = {true, slot.grad->tensor, slot.grad->is_owned};
    node.tape.drop_gradient(slot);
  }
  for (const Edge& output : node.outputs) node.tape.drop_gradient(*output.slot);
}

bool keeps_own_values(const Node& node, const std::vector<bool>& wanted) {
  std::vector<Edge> inputs(node.inputs.size());
  std::vector<Edge> outputs(node.outputs.size());
  for (std::size_t n = 0; n < inputs.size(); ++n) inputs[n].wants_grad = wanted[n];
  Node trial = node;
  trial.inputs = inputs;
  trial.outputs = outputs;
  Keep keep(trial, node.outputs[0].slot->value.dtype());
  node.layer->keep(keep);
  return std::ranges::any_of(outputs, &Edge::is_kept) ||
         std::ranges::any_of(inputs, [](const Edge& x) { return x.wants_grad && x.is_kept; });
}

/// A user's layer may hand back its input, or a tensor that it holds. Levels tell tensors apart by
/// their storage, so each output gets one of its own.
void separate_outputs(LayerCall& call) {
  for (std::size_t n = 0; n < call.outputs.size(); ++n) {
    if (!is_floating(call.outputs[n].dtype())) continue;
    call.outputs[n] = copy_of(call.outputs[n]);
    if (call.node == nullptr || !call.node->outputs[n].is_kept) continue;
    Edge& edge = call.node->outputs[n];
    edge.slot->value = call.outputs[n];
    edge.version = fields(call.outputs[n]).storage->version;
  }
}

}  // namespace

Tensor copy_of(const Tensor& x, DType dtype) {
  Backend& backend = Runtime::on(x.device()).backend();
  Tensor result = backend.empty(x.shape(), dense_strides(x.shape(), x.strides()), dtype);
  copy(backend, x, result);
  return result;
}

Level::Level()
    : outer_listens_(outer_ != nullptr &&
                     outer_->is_heard_.value_or(outer_->is_in_same_tape_scope())) {}

Level::LayerCode::LayerCode(bool is_heard, const AnyLayer* layer) {
  if (level_ == nullptr) return;
  is_heard = is_heard && first_listener() != nullptr;
  was_heard_ = std::exchange(level_->is_heard_, is_heard);
  was_running_ = std::exchange(level_->running_, layer);
  thread_state.refuses_addresses = is_heard;
}

Level::LayerCode::~LayerCode() {
  if (level_ == nullptr) return;
  level_->is_heard_ = was_heard_;
  level_->running_ = was_running_;
  thread_state.refuses_addresses = refused_addresses_;
}

Level* Level::first_listener() {
  Level* level = innermost();
  const bool listens =
      level != nullptr && level->is_heard_.value_or(level->is_in_same_tape_scope());
  return listens ? level : nullptr;
}

bool Level::listens() const {
  const Level* level = first_listener();
  while (level != nullptr && level != this) level = level->next_listener();
  return level != nullptr;
}

void Level::handle(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) {
  const Swapped<bool> for_the_backend(thread_state.refuses_addresses, false);
  transform(below, operation, inputs, outputs);
}

Tensor Level::adopted(const Tensor& x) {
  Level* level = first_listener();
  return level != nullptr && x.has_data() ? level->adopted_from_here(x) : x;
}

Tensor Level::adopted_from_here(const Tensor& x) {
  return adopt(x, next_listener() != nullptr ? outer_->adopted_from_here(x) : x);
}

void Level::hand_to_user(Tensor& x) {
  if (!x.has_data()) return;
  for (Level* level = first_listener(); level != nullptr; level = level->next_listener())
    level->note_result(x);
}

bool Level::is_followed_from_here(const Tensor& x) const {
  return x.has_data() && (follows(x) || (next_listener() != nullptr &&
                                         outer_->is_followed_from_here(seen_outside(x))));
}

bool Level::take_call(LayerCall& call) {
  if (this != innermost()) return false;
  // A layer's code may call layers too. They have rules, unless it has opened a tape for them.
  const bool is_within_layer = is_heard_.has_value();
  if (is_within_layer && (!*is_heard_ || detail::innermost(thread_state.tape) != nullptr))
    return false;

  std::vector<Tensor> inputs;
  std::vector<bool> wanted;
  inputs.reserve(call.inputs.size());
  for (int n = 0; listens() && n < std::ssize(call.inputs); ++n) {
    const Tensor& given = call.inputs[n].tensor();
    const bool is_constant = call.layer.info().inputs[n].is_constant;
    inputs.push_back(view::of(is_constant || is_within_layer ? given : adopted(given)));
    wanted.push_back(!is_constant && is_followed_from_here(inputs.back()));
  }
  if (std::ranges::count(wanted, true) == 0) {
    run_as_constant(call);
    return true;
  }
  run_with_rule(call, inputs, wanted);
  for (Tensor& output : call.outputs) {
    fields(output).origin = {};
    if (!is_within_layer) hand_to_user(output);
  }
  return true;
}

void Level::run_as_constant(LayerCall& call) const {
  const LayerCode code(false, &call.layer);
  call.proceed();
  // A view, as from `detach`, would still be followed through its storage.
  for (Tensor& output : call.outputs) {
    if (!is_followed_from_here(output)) continue;
    const Origin origin = fields(output).origin;
    output = copy_of(output);
    fields(output).origin = origin;
  }
}

void Level::run_with_rule(LayerCall& call, std::span<Tensor> inputs,
                          const std::vector<bool>& wanted) {
  if (!nodes_) {
    nodes_ = std::make_shared<TapeContents>();
    nodes_->open();
  }
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      nodes_->watch(inputs[n]);
    } else if (is_followed_from_here(inputs[n])) {
      const LayerCode as_constant(false);
      inputs[n] = copy_of(inputs[n]);
    }
  }
  std::vector<Mark> starts;
  for (const Level* level = this; level != nullptr; level = level->next_listener())
    starts.push_back(level->mark());

  const LayerCode code(true, &call.layer);
  {
    const std::span<const Tensor> unmoved = inputs;
    const std::vector<Argument> arguments(unmoved.begin(), unmoved.end());
    const Swapped<std::span<const Argument>> in_their_place(call.inputs, arguments);
    const Scope<TapeContents*> recording(thread_state.tape, nodes_.get());
    call.proceed();
  }
  if (!call.layer.is_built_in()) separate_outputs(call);
  // A view needs no rule, since it has the gradient of its storage.
  const auto is_viewed = [&](const Tensor& x) { return shares_storage(x, call.outputs[0]); };
  if (std::ranges::any_of(inputs, is_viewed)) return;

  Rule rule = rule_of(call, inputs);
  Level* level = this;
  for (const Mark& start : starts) std::exchange(level, level->outer_)->take_rule(start, rule);
}

Rule Level::rule_of(LayerCall& call, std::span<const Tensor> inputs) const {
  Rule rule;
  Node* node = call.node;
  if (node == nullptr) return rule;
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    rule.inputs.push_back(node->inputs[n].wants_grad ? inputs[n] : Tensor());
    if (!node->inputs[n].wants_grad) rule.constants.push_back(inputs[n]);
  }
  for (int n = 0; n < std::ssize(call.outputs); ++n) {
    const bool carries = carries_gradient(call.layer.info(), n, call.outputs[n]);
    rule.outputs.push_back(carries ? call.outputs[n] : Tensor());
  }
  for (const Edge& edge : node->stashed) {
    if (edge.is_kept) rule.stashed.push_back(edge.slot->value);
  }
  rule.is_nonlinear_in = [node](const std::vector<bool>& wanted) {
    return keeps_own_values(*node, wanted);
  };
  rule.pull_back = [nodes = nodes_, node](std::span<const Tensor> dy, std::span<InputGradient> dx) {
    const LayerCode code(true, node->layer);
    const PauseRecording pause;
    play_again(*node, dy, dx);
  };
  return rule;
}

}  // namespace spool::detail
