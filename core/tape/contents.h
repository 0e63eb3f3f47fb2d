#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "spool/core/backend/operand.h"
#include "spool/core/layer/inference.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/tape/arena.h"

namespace spool {

class AnyLayer;
class Backend;

namespace detail {

class CallStack;
class TapeContents;
struct Node;

struct ParameterState {
  Tensor grad;  // undefined until written; of a half parameter it may be in f32 until it is read
  /// If defined, `grad` has only these rows: see sparse_gradient.h.
  Tensor grad_rows;
  /// If defined, a boolean on the device. Where it is false, `grad` is zeros that stand for none.
  Tensor grad_is_real;
  bool is_frozen = false;
  bool is_sparse = false;   // only the parameter's own state has this, not a replayed body's copy
  std::mutex accumulating;  // tapes on several threads may share a parameter
};

/// A replayed body sees and changes a copy, so that nothing has changed if it throws.
inline ParameterState& parameter_state(const Tensor& parameter) {
  for (Observer* observer = Observer::first(); observer != nullptr; observer = observer->next()) {
    if (ParameterState* copy = observer->state_for(parameter)) return *copy;
  }
  return *fields(parameter).storage->parameter;
}

/// A gradient on its way back. Few exist at a time, so they are pooled: the tape stays small, and
/// they stay in cache.
struct Gradient {
  Tensor tensor;
  Tensor rows;            // as `ParameterState::grad_rows`; defined only after the backward pass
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
  std::uint8_t terms = 0;    // how many have reached a half tensor's gradient, up to `many_terms`
  bool is_watched = false;   // `grad` outlasts the backward pass
  bool is_finished = false;  // a parameter's gradient is whole; known only with a listener
  Tensor value;              // has data only while `keepers` is positive
};

/// From so many terms on, a half tensor's gradient is summed in f32. A sum of two is rounded only
/// once in either dtype, so the usual case of a residual connection keeps the smaller one.
inline constexpr int many_terms = 3;

/// A copy of `gradient` in the dtype and layout of `value`.
Tensor rounded_like(const Tensor& gradient, const Tensor& value);

/// A node's use of a slot.
struct Edge {
  Slot* slot = nullptr;
  std::uint64_t version = 0;  // of the storage, when it was kept
  bool is_kept = false;
  bool wants_grad = false;
};

/// One call of a layer.
struct Node {
  explicit Node(TapeContents& owner) : tape(owner) {}

  TapeContents& tape;
  AnyLayer* layer = nullptr;
  std::span<Edge> inputs;
  std::span<Edge> outputs;
  std::span<Edge> stashed;
  Node* previous = nullptr;
  const CallStack* stack = nullptr;  // only under a `FiniteCheck`
  Mode mode = Mode::test;
};

/// The contents of a tape: nodes and slots in an arena, each node linked to the one before.
class TapeContents {
 public:
  TapeContents() = default;
  ~TapeContents() { clear(); }
  TapeContents(const TapeContents&) = delete;
  TapeContents& operator=(const TapeContents&) = delete;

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
  /// Makes it an error to use a tensor that `outer`, or a tape that it refuses, has computed.
  void refuse_tensors_of(const TapeContents& outer) { refused_ = &outer; }
  bool refuses(const Tensor& tensor) const;

  bool is_consumed() const { return is_consumed_; }
  Node* last_node() const { return last_node_; }
  std::uint64_t serial() const { return serial_; }
  /// The slots of the nodes' outputs and of watched tensors, by their `Origin::number`.
  std::span<Slot* const> numbered() const { return numbered_; }
  /// From the last that was met to the first.
  std::vector<Tensor> parameters() const;

  /// Null if the call need not be recorded. The node joins the tape only when it is finished, so a
  /// forward pass that throws leaves none behind.
  Node* begin_node(const AnyLayer& layer, std::span<const Argument> inputs,
                   std::span<const Tensor> outputs);
  /// The same for a call that is known to be recorded. Each edge says whether it `wants_grad`.
  Node& begin_node(const AnyLayer& layer, std::span<const Argument> inputs,
                   std::span<const Tensor> outputs, std::span<Edge> edges, Mode mode);
  /// For what must last as long as the nodes.
  Arena& arena() { return arena_; }
  void stash(Node& node, const Tensor& tensor);
  void finish_node(Node& node, const AnyLayer& layer, std::span<Tensor> outputs);
  /// Lets go of what only this node needed. For one that was begun and cannot be finished, too.
  void release(const Node& node);

  /// Plays the tape backwards from these gradients of these tensors, and consumes it. The
  /// parameters' gradients stay in their slots.
  void backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients);
  /// Consumes the tape without playing it, and forgets its parameters, for a caller that knows the
  /// outcome and gives each slot its gradient with `add_gradient`.
  void skip_backward();
  Gradient& add_gradient(Slot& slot);
  void drop_gradient(Slot& slot);
  /// Moves those into the parameters. It is a step of its own so that a backward pass that throws
  /// changes no parameter.
  void accumulate_into_parameters();

  /// The copies that stand for this tape's tensors within `grad` and its relatives, by each
  /// tensor's storage, version and number. A loop of such calls then copies each only once.
  std::map<std::tuple<const Storage*, std::uint64_t, std::size_t>, Tensor> stand_ins;

  /// Whether `backward` may leave a sparse parameter only some rows of its gradient. Whoever reads
  /// the slots directly leaves this off.
  bool allows_rows = false;
  /// Takes in `values` [n, width] for these rows [n] of a slot's gradient. False if that gradient
  /// must be dense.
  bool receive_rows(Slot& slot, const Tensor& rows, const Tensor& values);

  /// Is called as `backward` begins, and whenever it has finished more parameters' gradients.
  Scope<const std::function<void()>*>* listener = nullptr;
  /// For the listener: whether no more can reach this parameter, and then all that has, if
  /// anything.
  bool has_finished(const Tensor& parameter) const;
  Tensor take_gradient(const Tensor& parameter);

  /// Where a slot's next gradient goes: the first is written, and later ones are added.
  Destination destination(Backend& backend, Slot& slot);
  /// Gives a slot without a gradient the memory of `spare` to write one into, if nothing else holds
  /// that and it has the right layout.
  bool take_over(Slot& slot, const Tensor& spare);
  /// Takes in a gradient that exists already. The first is shared, not copied.
  void receive(Backend& backend, Slot& slot, const Tensor& given);

 private:
  Slot* add_slot(const Tensor& tensor) { return arena_.make<Slot>(tensor); }
  Slot& add_parameter(const Tensor& followed);
  void forget_parameters();
  void pop_node();
  void play_for_listener();
  void settle_rows();

  struct RowTerms {
    Slot* slot;
    std::vector<Tensor> rows{};
    std::vector<Tensor> values{};
  };

  Arena arena_;
  std::uint64_t serial_ = 0;
  const TapeContents* refused_ = nullptr;
  Node* last_node_ = nullptr;
  std::vector<Slot*> numbered_;
  std::deque<Gradient> gradients_;
  std::size_t gradients_in_use_ = 0;
  Gradient* free_gradient_ = nullptr;
  Slot* last_parameter_ = nullptr;
  std::optional<std::pmr::unordered_map<const Storage*, Slot*>> parameters_;
  std::vector<RowTerms> row_terms_;
  bool is_consumed_ = false;
};

/// Runs one node's backward pass, if a gradient has reached any of its outputs.
void play(Node& node);

/// Whether a gradient can come back through output `n` of a layer.
inline bool carries_gradient(const LayerInfo& info, int n, const Tensor& output) {
  return is_floating(output.dtype()) && !info.outputs[n].is_constant;
}

/// Never the same twice, on any thread, and never 0.
std::uint64_t next_serial();

/// For an operation that is not recorded: throws if this thread's tape follows `tensor`.
void refuse_followed(const Tensor& tensor, std::string_view operation);

}  // namespace detail
}  // namespace spool
