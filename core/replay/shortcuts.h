#pragma once

#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "spool/core/layer/layer.h"
#include "spool/core/replay/buffer_names.h"

namespace spool::detail {

/// A tensor as a run of a body can make it again, out of a name.
struct Sketch {
  const Geometry* geometry = nullptr;  // null for an undefined tensor
  BufferNames::Place place{};
  std::int64_t bytes = 0;  // of a placeholder's whole buffer

  Sketch() = default;
  Sketch(const Tensor& tensor, BufferNames& names, Catalog& catalog);
  void draw(Tensor& tensor, BufferNames& names) const {
    if (geometry == nullptr) return;
    describe(tensor, geometry->shape, geometry->strides, geometry->dtype);
    if (place.buffer > 0) names.set_bytes(place.buffer, bytes);
    names.point_at(place, tensor);
  }
};

/// All that one call of a pure layer did, or one whole backward pass through such layers. A later
/// run that meets the same call in the same place takes these results, and runs none of its code.
struct Shortcut {
  /// What it takes to put the layer's node on a tape after all.
  struct NodeParts {
    struct Input {
      Sketch sketch;
      bool wants_grad;
      bool is_parameter;
      std::size_t number;  // of its origin
    };
    AnyLayer* layer = nullptr;  // in `memory`
    Mode mode = Mode::test;
    std::vector<Input> inputs;
    std::vector<Sketch> stashed;
    std::pmr::monotonic_buffer_resource memory{64};

    ~NodeParts() {
      if (layer != nullptr) std::destroy_at(layer);
    }
  };

  /// What a backward pass leaves in the slot of a parameter, or else of a watched tensor.
  struct Outcome {
    Sketch parameter;
    std::size_t number;
    Sketch gradient;
    Sketch rows;
    bool is_owned;
    std::uint8_t terms;
  };

  explicit Shortcut(std::pmr::memory_resource* memory)
      : outputs(memory), kept(memory), written(memory) {}

  std::uint64_t key = 0;
  Shortcut* next = nullptr;  // the one that followed it last time
  Fingerprint change;
  int placeholders = 0;        // how many names it used up
  int overwritten_input = -1;  // moved in, and left undefined
  bool may_fail = false;
  std::pmr::vector<Sketch> outputs;
  std::pmr::vector<BufferName> kept;     // for the backward pass
  std::pmr::vector<BufferName> written;  // of the buffers that were there before it
  std::unique_ptr<NodeParts> node;       // null unless a tape records the call
  Journal calls;
  std::vector<Outcome> outcomes;
};

/// The shortcuts of one `Replay`, by their keys.
class Shortcuts {
 public:
  Shortcuts() = default;
  ~Shortcuts() { clear(); }
  Shortcuts(const Shortcuts&) = delete;
  Shortcuts& operator=(const Shortcuts&) = delete;

  void begin_run() { last_ = &start_; }

  /// Null if there is none. A run mostly meets them in the order of the run before.
  const Shortcut* find(std::uint64_t key) {
    Shortcut* found = last_->next;
    if (found == nullptr || found->key != key) found = look_up(key);
    if (found == nullptr) return nullptr;
    last_ = found;
    // A plan has run since they were last read, so they are no longer in the cache.
    if (found->next != nullptr) {
      for (std::size_t offset = 0; offset < sizeof(Shortcut) + 64; offset += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(found->next) + offset);
    }
    return found;
  }

  /// Whether the call with this key was met before. A call that differs in every run, as one with a
  /// falling dropout rate does, would only fill the memory with shortcuts.
  bool is_worth_keeping(std::uint64_t key);
  /// A new one, for the caller to fill in and then `keep`.
  Shortcut& make();
  void keep(Shortcut& shortcut);

  std::int64_t bytes() const { return bytes_; }
  void clear() noexcept;

 private:
  Shortcut* look_up(std::uint64_t key);

  std::pmr::monotonic_buffer_resource memory_;  // so that they lie in the order of their use
  std::vector<Shortcut*> all_;
  std::unordered_map<std::uint64_t, Shortcut*> by_key_;
  std::unordered_set<std::uint64_t> met_once_;
  Shortcut start_{&memory_};
  Shortcut* last_ = &start_;
  std::int64_t bytes_ = 0;
};

}  // namespace spool::detail
