#pragma once

// `grad`, `vmap` and their relatives each open a level while their function runs. Levels are
// observers, so every backend operation passes through all that are open, from the innermost
// outward. That is all the nesting there is: what one level issues, the next one transforms.

#include <functional>
#include <optional>

#include "spool/core/runtime/observer.h"

namespace spool {
class AnyLayer;
}

namespace spool::detail {

/// The gradient of one input of a layer.
struct InputGradient {
  bool is_wanted = false;
  /// If the caller gives one, laid out as the input is, the gradient is added to it. Otherwise the
  /// layer leaves its gradient here, if it has one.
  Tensor tensor{};
  bool is_owned = false;  // nobody else can see it, so it may be added to
};

/// The derivative of one layer call, which is defined by the layer's `backward` and not by the
/// operations of its `forward`.
struct Rule {
  std::vector<Tensor> inputs;     // undefined where no level wants a gradient
  std::vector<Tensor> outputs;    // undefined where no gradient can come back
  std::vector<Tensor> constants;  // the other inputs
  std::vector<Tensor> stashed;
  /// Whether the gradients of these inputs need the values of any of them, or of an output.
  std::function<bool(const std::vector<bool>& wanted)> is_nonlinear_in;
  /// A gradient in `dy` may be undefined, for zeros. It may be called many times.
  std::function<void(std::span<const Tensor> dy, std::span<InputGradient> dx)> pull_back;
};

class Level : public OperationObserver {
 public:
  Level();

  /// Null if none is open on this thread.
  static Level* innermost() { return static_cast<Level*>(find_transform()); }

  /// Whether the caller has no tape of its own, and no pause, between itself and this level.
  bool is_in_same_tape_scope() const { return thread_state.tape == tape_scope_; }

  /// `x`, or the copy that stands for it if a level follows that very handle, as for a parameter.
  static Tensor adopted(const Tensor& x);
  /// Tells the levels of a tensor that the user's code is about to get.
  static void hand_to_user(Tensor& x);

  /// While it lives, a layer's own code is running, or the levels' own.
  class LayerCode {
   public:
    /// Unless `is_heard`, all results are constants to the levels.
    explicit LayerCode(bool is_heard, const AnyLayer* layer = nullptr);
    ~LayerCode();
    LayerCode(const LayerCode&) = delete;
    LayerCode& operator=(const LayerCode&) = delete;

   private:
    Level* level_ = innermost();
    std::optional<bool> was_heard_;
    const AnyLayer* was_running_ = nullptr;
    bool refused_addresses_ = thread_state.refuses_addresses;
  };

 protected:
  /// How much a level had written down when a layer began.
  struct Mark {
    std::size_t steps = 0;
    std::size_t buffers = 0;
  };

  /// False within a `PauseRecording` or a `Tape` that was opened inside this level.
  bool listens() const;
  /// The layer whose code is running, or null.
  static const AnyLayer* running_layer() { return innermost()->running_; }

 private:
  /// Stands in for `handle`.
  virtual void transform(Backend& below, const Operation& operation, Inputs inputs,
                         Outputs outputs) = 0;
  /// Whether this level differentiates something that `x` depends on.
  virtual bool follows(const Tensor& /*x*/) const { return false; }
  /// The tensor that the levels outside know for `x`.
  virtual Tensor seen_outside(const Tensor& x) const { return x; }
  /// `current` is what the levels outside have made of the user's `handle`.
  virtual Tensor adopt(const Tensor& /*handle*/, Tensor current) { return current; }
  virtual void note_result(Tensor& /*x*/) {}
  virtual Mark mark() const { return {}; }
  /// A layer that began at `start` has run. It leaves in `rule` what the levels outside must see.
  virtual void take_rule(const Mark& start, Rule& rule) = 0;

  bool is_transform() const final { return true; }
  void handle(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) final;
  bool take_call(LayerCall& call) final;

  static Level* first_listener();
  Level* next_listener() const { return outer_listens_ ? outer_ : nullptr; }
  Tensor adopted_from_here(const Tensor& x);
  bool is_followed_from_here(const Tensor& x) const;
  void run_as_constant(LayerCall& call) const;
  void run_with_rule(LayerCall& call, std::span<Tensor> inputs, const std::vector<bool>& wanted);
  Rule rule_of(LayerCall& call, std::span<const Tensor> inputs) const;

  Level* outer_ = static_cast<Level*>(find_transform(next()));
  bool outer_listens_;
  const Scope<TapeContents*>* tape_scope_ = thread_state.tape;
  // These two are set on the innermost level by `LayerCode`.
  std::optional<bool> is_heard_;
  const AnyLayer* running_ = nullptr;
  std::shared_ptr<TapeContents> nodes_;  // of the calls, which their rules share
};

/// With its own storage, and the axes in the same order in memory.
Tensor copy_of(const Tensor& x, DType dtype);
inline Tensor copy_of(const Tensor& x) { return copy_of(x, x.dtype()); }

/// Whether the elements of `x` are all of its storage.
inline bool is_whole(const Tensor& x) {
  return x.count() * size_of(x.dtype()) == fields(x).storage->bytes && is_dense(x);
}

}  // namespace spool::detail
