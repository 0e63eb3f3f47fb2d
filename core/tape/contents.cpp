// How calls get onto the tape. playback.cpp takes them off again.

#include "spool/core/tape/contents.h"

#include "spool/core/layer/layer.h"
#include "spool/core/runtime/thread_state.h"

namespace spool::detail {
namespace {

constexpr std::size_t most_stashed = 4;

void hold_data(Slot& slot, const Tensor& tensor) {
  if (slot.keepers++ > 0) return;
  fields(slot.value).storage = fields(tensor).storage;
  fields(slot.value).offset = fields(tensor).offset;
}

void keep_if_named(Edge& edge, const Tensor& tensor) {
  edge.is_kept = edge.is_kept && tensor.defined();
  if (!edge.is_kept) return;
  hold_data(*edge.slot, tensor);
  edge.version = fields(tensor).storage->version;
}

}  // namespace

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

void refuse_followed(const Tensor& tensor, std::string_view operation) {
  for (const Observer* observer = Observer::first(); observer != nullptr;
       observer = observer->next()) {
    if (!observer->stands_in_for(tensor)) continue;
    fail("{}: the gradient of the parameter {} would be lost here; use detach(x) if that is meant",
         operation, tensor.shape());
  }
  const TapeContents* contents = innermost(thread_state.tape);
  if (contents == nullptr || !contents->follows(tensor)) return;
  fail(
      "{}: the open tape follows the tensor {}, and its gradient would be lost here; use detach(x) "
      "if that is meant",
      operation, tensor.shape());
}

void TapeContents::open() {
  serial_ = next_serial();
  refused_ = nullptr;
  is_consumed_ = false;
}

void TapeContents::forget_parameters() {
  for (; last_parameter_ != nullptr; last_parameter_ = last_parameter_->previous_parameter)
    fields(last_parameter_->value).storage = {};
  parameters_.reset();
}

void TapeContents::skip_backward() {
  is_consumed_ = true;
  stand_ins.clear();
  while (last_node_ != nullptr) pop_node();
  forget_parameters();
}

void TapeContents::clear() {
  skip_backward();
  while (gradients_in_use_ > 0) {
    Gradient& gradient = gradients_[--gradients_in_use_];
    fields(gradient.tensor).storage = {};
    leave_undefined(gradient.rows);
  }
  row_terms_.clear();
  allows_rows = false;
  free_gradient_ = nullptr;
  numbered_.clear();
  arena_.rewind();
}

bool TapeContents::follows(const Tensor& tensor) const {
  const TensorFields& self = fields(tensor);
  if (is_consumed_ || !self.storage) return false;
  return self.is_parameter ? !parameter_state(tensor).is_frozen : self.origin.serial == serial_;
}

bool TapeContents::refuses(const Tensor& tensor) const {
  for (const TapeContents* outer = refused_; outer != nullptr; outer = outer->refused_) {
    if (fields(tensor).origin.serial == outer->serial_) return true;
  }
  return false;
}

Slot* TapeContents::find(const Tensor& tensor) const {
  const TensorFields& self = fields(tensor);
  if (!self.is_parameter) {
    const bool is_here = self.origin.serial == serial_ && self.origin.number < numbered_.size();
    return is_here ? numbered_[self.origin.number] : nullptr;
  }
  if (!parameters_) return nullptr;
  const auto found = parameters_->find(self.storage.get());
  return found != parameters_->end() ? found->second : nullptr;
}

Slot& TapeContents::slot_for(const Tensor& followed) {
  Slot* slot = find(followed);
  return slot != nullptr ? *slot : add_parameter(followed);
}

Slot& TapeContents::add_parameter(const Tensor& followed) {
  Slot& slot = *add_slot(followed);
  hold_data(slot, followed);
  slot.before_first_use = last_node_;
  slot.previous_parameter = std::exchange(last_parameter_, &slot);
  if (!parameters_) parameters_.emplace(&arena_);
  parameters_->emplace(fields(followed).storage.get(), &slot);
  return slot;
}

std::vector<Tensor> TapeContents::parameters() const {
  std::vector<Tensor> all;
  for (const Slot* slot = last_parameter_; slot != nullptr; slot = slot->previous_parameter)
    fields(all.emplace_back(slot->value)).is_parameter = true;
  return all;
}

void TapeContents::watch(Tensor& tensor) {
  if (!tensor.has_data() || !is_floating(tensor.dtype())) {
    fail("watch: only a floating tensor with data can have a gradient");
  }
  if (is_consumed_) fail("watch: this tape has been played already");
  if (!follows(tensor)) {
    fields(tensor).origin = {serial_, numbered_.size()};
    numbered_.push_back(add_slot(tensor));
  }
  slot_for(tensor).is_watched = true;
}

Node* TapeContents::begin_node(const AnyLayer& layer, std::span<const Argument> inputs,
                               std::span<const Tensor> outputs) {
  const Ports& ports = layer.info().inputs;
  const int count = static_cast<int>(inputs.size());
  Edge* edges = nullptr;
  for (int n = 0; n < count; ++n) {
    if (ports[n].is_constant) continue;
    if (!follows(inputs[n].tensor())) {
      if (!refuses(inputs[n].tensor())) continue;
      fail("{} is on the tape outside recompute, so it must be one of the arguments",
           ports.name_of(n));
    }
    if (edges == nullptr) edges = arena_.make_array<Edge>(count).data();
    edges[n].wants_grad = true;
  }
  bool has_real_output = false;
  for (const Tensor& output : outputs)
    has_real_output = has_real_output || is_floating(output.dtype());
  if (edges == nullptr || !has_real_output) return nullptr;

  return &begin_node(layer, inputs, outputs, {edges, inputs.size()}, current_mode());
}

Node& TapeContents::begin_node(const AnyLayer& layer, std::span<const Argument> inputs,
                               std::span<const Tensor> outputs, std::span<Edge> edges, Mode mode) {
  Node& node = *arena_.make<Node>(*this);
  node.mode = mode;
  node.inputs = edges;
  node.outputs = arena_.make_array<Edge>(outputs.size());
  Keep keep(node, outputs[0].dtype());
  layer.keep(keep);
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    Edge& edge = node.inputs[n];
    const Tensor& input = inputs[n].tensor();
    edge.slot = edge.wants_grad ? &slot_for(input) : add_slot(input);
    keep_if_named(edge, input);
  }
  return node;
}

void TapeContents::stash(Node& node, const Tensor& tensor) {
  if (node.stashed.size() == most_stashed)
    fail("a layer can stash at most {} tensors", most_stashed);
  Edge* first =
      node.stashed.empty() ? arena_.make_array<Edge>(most_stashed).data() : node.stashed.data();
  node.stashed = {first, node.stashed.size() + 1};
  node.stashed.back() = {.slot = add_slot(tensor), .is_kept = true};
  keep_if_named(node.stashed.back(), tensor);
}

void TapeContents::finish_node(Node& node, const AnyLayer& layer, std::span<Tensor> outputs) {
  for (int n = 0; n < std::ssize(outputs); ++n) {
    Edge& edge = node.outputs[n];
    edge.slot = add_slot(outputs[n]);
    keep_if_named(edge, outputs[n]);
    if (carries_gradient(layer.info(), n, outputs[n])) {
      fields(outputs[n]).origin = {serial_, numbered_.size()};
    }
    numbered_.push_back(edge.slot);
  }
  // Forward has filled the stash by now, so these are the versions that backward must find.
  for (Edge& edge : node.stashed) {
    if (edge.is_kept) edge.version = fields(edge.slot->value).storage->version;
  }
  node.layer = layer.copy_into(arena_);
  node.previous = std::exchange(last_node_, &node);
}

void TapeContents::release(const Node& node) {
  const auto let_go = [](const Edge& edge) {
    if (edge.is_kept && edge.slot != nullptr && --edge.slot->keepers == 0)
      fields(edge.slot->value).storage = {};
  };
  for (const Edge& edge : node.inputs) let_go(edge);
  for (const Edge& edge : node.stashed) let_go(edge);
  for (const Edge& edge : node.outputs) {
    let_go(edge);
    if (edge.slot != nullptr && !edge.slot->is_watched) drop_gradient(*edge.slot);
  }
}

void TapeContents::drop_gradient(Slot& slot) {
  if (slot.grad == nullptr) return;
  Gradient* gradient = std::exchange(slot.grad, nullptr);
  fields(gradient->tensor).storage = {};
  gradient->next_free = std::exchange(free_gradient_, gradient);
}

void TapeContents::pop_node() {
  const Node& node = *std::exchange(last_node_, last_node_->previous);
  release(node);
  std::destroy_at(node.layer);
}

Gradient& TapeContents::add_gradient(Slot& slot) {
  if (free_gradient_ != nullptr)
    return *(slot.grad = std::exchange(free_gradient_, free_gradient_->next_free));
  if (gradients_in_use_ == gradients_.size()) gradients_.emplace_back();
  return *(slot.grad = &gradients_[gradients_in_use_++]);
}

}  // namespace spool::detail
