// The function runs on a tape of its own both times. The first is only asked which parameters it
// met, and they join the inputs of one node on the caller's tape.

#include "spool/core/tape/recompute.h"

#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/call.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/provenance.h"
#include "spool/core/tape/tape.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

using Function = std::function<Tensor(std::span<const Tensor>)>;

thread_local Scope<bool>* recomputing = nullptr;

/// Whether a `ShapeSolver` or the like takes the layers' calls, so that none reaches a tape.
bool is_solving_shapes() {
  const Observer* observer = Observer::first();
  while (observer != nullptr && observer->lets_layers_run()) observer = observer->next();
  return observer != nullptr;
}

/// Where the random streams stand that a function on these tensors may draw from.
class RandomPositions {
 public:
  explicit RandomPositions(std::span<const Tensor> tensors) {
    // A plan has one runtime, which need not be the current one.
    if (!is_work_deferred() || tensors.empty()) add(Runtime::current());
    for (const Tensor& tensor : tensors) {
      if (tensor.has_data()) add(Runtime::on(tensor.device()));
    }
  }
  void restore() const {
    for (const auto& [stream, position] : positions_) stream.assign(position);
  }

 private:
  void add(Runtime& runtime) {
    const Tensor& stream = runtime.random().state();
    for (const auto& known : positions_) {
      if (shares_storage(known.first, stream)) return;
    }
    positions_.emplace_back(stream, stream.clone());
  }

  std::vector<std::pair<Tensor, Tensor>> positions_;
};

/// How the result came about the first time.
struct FirstRun {
  std::uint64_t hash;
  Provenance::Table table;
};

struct Recomputed {
  static constexpr LayerInfo info = {.name = "recompute",
                                     .inputs = {Port("data").optional().list()}};
  Function function;
  int argument_count;  // the parameters follow
  RandomPositions random;
  std::shared_ptr<const FirstRun> first;
  const Tensor* result;  // good only during the call

  void infer(Inference& c) const { c.output_like(*result); }
  void keep(Keep& keep) const { keep.inputs(); }
  void forward(Forward& c) const { c.set_output(0, *result); }

  void backward(Backward& c) const {
    std::vector<Tensor> inputs;
    inputs.reserve(c.input_count());
    for (int n = 0; n < c.input_count(); ++n) inputs.push_back(c.input(n));
    Tape tape;
    TapeContents& inner = contents_of(tape);
    for (int n = 0; n < argument_count; ++n) {
      if (c.wants(n)) inner.watch(inputs[n]);
    }
    const Tensor y = run_again(std::span(inputs).first(argument_count),
                               c.training() ? Mode::training : Mode::test);
    inner.backward({&y, 1}, {&c.output_grad(), 1});

    for (int n = 0; n < c.input_count(); ++n) {
      if (!c.wants(n)) continue;
      fields(inputs[n]).is_parameter = n >= argument_count;
      const Slot* slot = inner.find(inputs[n]);
      if (slot != nullptr && slot->grad != nullptr) c.pass(n, slot->grad->tensor);
    }
  }

  Tensor run_again(std::span<const Tensor> arguments, Mode mode) const {
    const ModeScope as_before(mode);
    const Scope<bool> repeat(recomputing, true);
    const RandomPositions now(arguments);
    random.restore();
    Tensor y;
    bool is_as_before = false;
    {
      const Provenance provenance(first->table);
      y = function(arguments);
      is_as_before = provenance.hash_of(y) == first->hash;
    }
    now.restore();
    if (!is_as_before) {
      fail(
          "the function did not do the same again in backward: a tensor or a number that it uses "
          "was overwritten after the forward pass, or a handle was bound to another tensor; pass "
          "it as an argument, or capture it by value");
    }
    return y;
  }
};

}  // namespace

bool is_recomputing() { return recomputing != nullptr; }

Tensor recompute(Function function, List<Tensor> inputs) {
  TapeContents* outer = innermost(thread_state.tape);
  // A transform keeps what it needs itself.
  if (outer == nullptr || outer->is_consumed() || is_solving_shapes() ||
      find_transform() != nullptr)
    return function(inputs);

  RandomPositions random(inputs);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  Tensor result;
  auto first = std::make_shared<FirstRun>();
  {
    const ModeScope as_outside(current_mode());
    Tape tape;
    TapeContents& inner = contents_of(tape);
    inner.refuse_tensors_of(*outer);
    std::vector<Tensor> arguments;
    for (const Tensor& input : inputs) {
      if (outer->refuses(input))
        fail("recompute: an argument is on the tape outside an enclosing recompute");
      arguments.push_back(input.defined() ? view::of(input) : input);
      if (outer->follows(input)) inner.watch(arguments.back());
    }
    Provenance provenance;
    result = function(arguments);
    first->hash = provenance.hash_of(result);
    first->table = provenance.take_table();
    if (inner.refuses(result))
      fail("recompute: its result is on the tape outside, so it must be one of the arguments");
    if (!inner.follows(result)) return result;
    inner.slot_for(result);  // which may be a parameter itself
    for (Tensor& parameter : inner.parameters()) all.push_back(std::move(parameter));
  }
  return call(Recomputed{std::move(function), static_cast<int>(inputs.size()), std::move(random),
                         first, &result},
              std::vector<Argument>(all.begin(), all.end()));
}

}  // namespace spool::detail
