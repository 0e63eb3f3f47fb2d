#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "spool/core/backend/operand.h"
#include "spool/core/layer/inference.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/arena.h"

namespace spool {

class AnyLayer;
class Backend;

namespace detail {

class CallStack;
class Recording;
struct Node;

struct ParameterState {
  Tensor grad;  // undefined until written
  /// If defined, a boolean on the device. Where it is false, `grad` is zeros that stand for none.
  Tensor grad_is_real;
  bool is_frozen = false;
  std::mutex accumulating;  // tapes on several threads may share a parameter
};

/// The copy that a body sees and changes while replay records it.
ParameterState& recorded_state(const StorageRef& parameter);

inline ParameterState& parameter_state(const Tensor& parameter) {
  const StorageRef& storage = fields(parameter).storage;
  return thread_state.recorder == nullptr ? *storage->parameter : recorded_state(storage);
}

/// A gradient on its way back. Few exist at a time, so they are pooled: the tape stays small, and
/// they stay in cache.
struct Gradient {
  Tensor tensor;
  bool is_owned = false;  // nobody else can see it, so it may be added to
  Gradient* next_free = nullptr;
};

/// One tensor on the tape. Its destructor is never run: it has let go of everything by then.
struct Slot {
  explicit Slot(const Tensor& tensor) : value(without_data(tensor)) {}

  Gradient* grad = nullptr;  // null until one has reached it
  Slot* previous_parameter = nullptr;
  const Node* before_first_use = nullptr;  // of a parameter
  int keepers = 0;
  bool is_watched = false;   // `grad` outlasts the backward pass
  bool is_finished = false;  // a parameter's gradient is whole; known only with a listener
  Tensor value;              // has data only while `keepers` is positive
};

/// A node's use of a slot.
struct Edge {
  Slot* slot = nullptr;
  std::uint64_t version = 0;  // of the storage, when it was kept
  bool is_kept = false;
  bool wants_grad = false;
};

/// One call of a layer.
struct Node {
  explicit Node(Recording& owner) : recording(owner) {}

  Recording& recording;
  AnyLayer* layer = nullptr;
  std::span<Edge> inputs;
  std::span<Edge> outputs;
  std::span<Edge> stashed;
  Node* previous = nullptr;
  const CallStack* stack = nullptr;  // only under a `FiniteCheck`
  Mode mode = Mode::test;
};

/// The contents of a tape: nodes and slots in an arena, each node linked to the one before.
class Recording {
 public:
  Recording() = default;
  ~Recording() { clear(); }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Begins afresh, under a serial number that no tensor carries yet.
  void open();
  void clear();

  /// Whether a gradient could reach this tensor.
  bool follows(const Tensor& tensor) const;
  /// Null for a tensor that is not on the tape.
  Slot* find(const Tensor& tensor) const;
  /// Puts a followed tensor that is not on the tape yet, which is a parameter, on it.
  Slot& slot_for(const Tensor& followed);
  void watch(Tensor& tensor);
  /// Makes it an error to use a tensor that `outer`, or a recording that it refuses, has computed.
  void refuse_tensors_of(const Recording& outer) { refused_ = &outer; }
  bool refuses(const Tensor& tensor) const;

  bool is_consumed() const { return is_consumed_; }
  const Node* last_node() const { return last_node_; }
  std::vector<Tensor> parameters() const;

  /// Null if the call need not be recorded. The node joins the tape only when it is finished, so a
  /// forward pass that throws leaves none behind.
  Node* begin_node(const AnyLayer& layer, std::span<const Argument> inputs,
                   std::span<const Tensor> outputs);
  void stash(Node& node, const Tensor& tensor);
  void note_caller(Node& node, const CallStack& stack);
  void finish_node(Node& node, const AnyLayer& layer, std::span<Tensor> outputs);
  /// Lets go of what only this node needed. For one that was begun and cannot be finished, too.
  void release(const Node& node);

  /// Plays the tape backwards from these gradients of these tensors, and consumes it. The
  /// parameters' gradients stay in their slots.
  void backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients);
  /// Moves those into the parameters. It is a step of its own so that a backward pass that throws
  /// changes no parameter.
  void accumulate_into_parameters();

  /// Is called as `backward` begins, and whenever it has finished more parameters' gradients.
  Scope<const std::function<void()>*>* listener = nullptr;
  /// For the listener: whether no more can reach this parameter, and then all that has, if
  /// anything.
  bool has_finished(const Tensor& parameter) const;
  Tensor take_gradient(const Tensor& parameter);

  /// Where a slot's next gradient goes: the first is written, and later ones are added.
  Destination destination(Backend& backend, Slot& slot);
  /// Takes in a gradient that exists already. The first is shared, not copied.
  void receive(Backend& backend, Slot& slot, const Tensor& given);

 private:
  Slot* add_slot(const Tensor& tensor) { return arena_.make<Slot>(tensor); }
  Slot& add_parameter(const Tensor& followed);
  Gradient& add_gradient(Slot& slot);
  void pop_node();
  void play_for_listener();

  Arena arena_;
  std::uint64_t serial_ = 0;
  const Recording* refused_ = nullptr;
  Node* last_node_ = nullptr;
  std::deque<Gradient> gradients_;
  std::size_t gradients_in_use_ = 0;
  Gradient* free_gradient_ = nullptr;
  Slot* last_parameter_ = nullptr;
  std::optional<std::pmr::unordered_map<const Storage*, Slot*>> parameters_;
  bool is_consumed_ = false;
};

/// Never the same twice, on any thread, and never 0.
std::uint64_t next_serial();

/// For an operation that is not recorded: throws if this thread's tape follows `tensor`.
void refuse_followed(const Tensor& tensor, std::string_view operation);

}  // namespace detail
}  // namespace spool
