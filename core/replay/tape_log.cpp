#include "spool/core/replay/tape_log.h"

#include <algorithm>

namespace spool::detail {

void TapeLog::begin(TapeContents& tape) {
  tape_ = &tape;
  serial_ = tape.serial();
  hash_ = 1;
  has_impure_layer = false;
  // A tape from before the body has nodes that this knows nothing of.
  needs_every_node = !tape.numbered().empty();
  kept_.clear();
  deferred_.clear();
  deferred_outputs_ = 0;
}

bool TapeLog::is_open() const {
  for (const auto* scope = std::as_const(thread_state).tape; scope != nullptr;
       scope = scope->outer()) {
    if (scope->value != nullptr && is_of(*scope->value)) return true;
  }
  return false;
}

bool TapeLog::is_predictable(BufferNames& names) const {
  return !has_impure_layer && !needs_every_node &&
         std::ranges::all_of(kept_, [&](const Kept& kept) {
           return names.version_of(kept.buffer) == kept.version;
         });
}

void TapeLog::defer(const Shortcut& shortcut, const LayerInfo& info, std::span<Tensor> outputs,
                    BufferNames& names) {
  deferred_.push_back({&shortcut, kept_.size()});
  for (const BufferName buffer : shortcut.kept) note_kept(buffer, names, names.version_of(buffer));
  for (int n = 0; n < std::ssize(outputs); ++n) {
    const std::size_t number = tape_->numbered().size() + deferred_outputs_++;
    if (carries_gradient(info, n, outputs[n])) fields(outputs[n]).origin = {serial_, number};
  }
}

void TapeLog::catch_up(BufferNames& names) {
  for (const Deferred& call : deferred_) add_node(call, names);
  deferred_.clear();
  deferred_outputs_ = 0;
}

void TapeLog::add_node(const Deferred& call, BufferNames& names) {
  const Shortcut& shortcut = *call.shortcut;
  const Shortcut::NodeParts& parts = *shortcut.node;
  tensors_.resize(parts.inputs.size() + shortcut.outputs.size());
  const std::span<Edge> edges = tape_->arena().make_array<Edge>(parts.inputs.size());
  for (std::size_t n = 0; n < parts.inputs.size(); ++n) {
    const auto& [sketch, wants_grad, is_parameter, number] = parts.inputs[n];
    sketch.draw(tensors_[n], names);
    fields(tensors_[n]).is_parameter = is_parameter;
    fields(tensors_[n]).origin = {serial_, number};
    edges[n].wants_grad = wants_grad;
    arguments_.emplace_back(std::as_const(tensors_[n]));
  }
  const std::span<Tensor> outputs = std::span(tensors_).last(shortcut.outputs.size());
  for (std::size_t n = 0; n < outputs.size(); ++n) shortcut.outputs[n].draw(outputs[n], names);

  Node& node = tape_->begin_node(*parts.layer, arguments_, outputs, edges, parts.mode);
  for (const Sketch& sketch : parts.stashed) {
    Tensor stashed;
    sketch.draw(stashed, names);
    tape_->stash(node, stashed);
  }
  tape_->finish_node(node, *parts.layer, outputs);
  // The versions are those of the time of the call, so that backward sees a later write.
  std::size_t next = call.first_kept;
  for_each_kept(node, [&](Edge& edge) { edge.version = kept_[next++].version; });
  arguments_.clear();
  tensors_.clear();
}

}  // namespace spool::detail
