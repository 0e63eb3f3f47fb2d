#pragma once

#include "spool/core/replay/shortcuts.h"
#include "spool/core/tape/contents.h"

namespace spool::detail {

/// What replay knows of a tape that a body has opened. A call that takes a shortcut gets no node,
/// since the backward pass will most likely take one too. If it cannot, `catch_up` adds the nodes.
class TapeLog {
 public:
  void begin(TapeContents& tape);
  void end() { serial_ = 0; }
  bool is_of(const TapeContents& tape) const { return serial_ == tape.serial(); }
  bool is_open() const;

  /// Equal for tapes with equal nodes, as long as `is_predictable`.
  std::uint64_t hash() const { return hash_; }
  void add_to_hash(std::uint64_t word) { hash_ = mix(hash_, word); }

  /// Whether `hash` decides all that the backward pass does. That ends with a layer that is not
  /// pure, or when something that it keeps is overwritten.
  bool is_predictable(BufferNames& names) const;
  bool has_impure_layer = false;
  /// Set once other code has the nodes in its hands, from when on every call must have its own.
  bool needs_every_node = false;

  /// Notes the call in place of its node, and puts its outputs on the tape.
  void defer(const Shortcut& shortcut, const LayerInfo& info, std::span<Tensor> outputs,
             BufferNames& names);
  /// Notes what a call keeps, and the version that backward must find.
  void note_kept(BufferName buffer, BufferNames& names, std::uint64_t version) {
    names.mark_kept(buffer);
    kept_.push_back({buffer, version});
  }

  /// Gives each deferred call its node.
  void catch_up(BufferNames& names);
  /// The tape has been consumed without them.
  void drop_deferred() { deferred_.clear(); }

 private:
  struct Kept {
    BufferName buffer;
    std::uint64_t version;
  };
  struct Deferred {
    const Shortcut* shortcut;
    std::size_t first_kept;
  };

  void add_node(const Deferred& call, BufferNames& names);

  TapeContents* tape_ = nullptr;
  std::uint64_t serial_ = 0;
  std::uint64_t hash_ = 0;
  std::vector<Kept> kept_;
  std::vector<Deferred> deferred_;
  std::size_t deferred_outputs_ = 0;
  // `add_node` uses these again for each node.
  std::vector<Tensor> tensors_;
  std::vector<Argument> arguments_;
};

/// Calls `visit(edge)` for each tensor with data that the node keeps, always in the same order.
template <class Visit>
void for_each_kept(const Node& node, const Visit& visit) {
  for (const std::span<Edge> edges : {node.inputs, node.stashed, node.outputs}) {
    for (Edge& edge : edges) {
      if (edge.is_kept) visit(edge);
    }
  }
}

}  // namespace spool::detail
