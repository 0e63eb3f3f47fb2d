// The function runs on a tape of its own both times. The first is only asked which parameters it
// met, and they join the inputs of one node on the caller's tape.

#include "spool/core/tape/recompute.h"

#include "spool/core/layer/call.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tape/tape.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

using Function = std::function<Tensor(std::span<const Tensor>)>;

thread_local Scope<bool>* recomputing = nullptr;

/// Where the random streams stand that a function on these tensors may draw from.
class RandomPositions {
 public:
  explicit RandomPositions(std::span<const Tensor> tensors) {
    // A plan has one runtime, which need not be the current one.
    if (thread_state.recorder == nullptr || tensors.empty()) add(Runtime::current());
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

struct Recomputed {
  static constexpr LayerInfo info = {.name = "recompute",
                                     .inputs = {Port("data").optional().list()}};
  Function function;
  int argument_count;  // the parameters follow
  RandomPositions random;
  const Tensor* result;  // good only during the call

  void infer(Inference& c) const { c.output_like(*result); }
  void keep(Keep& keep) const { keep.inputs(); }
  void forward(Forward& c) const { c.set_output(0, *result); }

  void backward(Backward& c) const {
    std::vector<Tensor> inputs;
    inputs.reserve(c.input_count());
    for (int n = 0; n < c.input_count(); ++n) inputs.push_back(c.input(n));
    Tape tape;
    Recording& inner = recording_of(tape);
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
    Tensor y = function(arguments);
    now.restore();
    return y;
  }
};

}  // namespace

bool is_recomputing() { return recomputing != nullptr; }

Tensor recompute(Function function, List<Tensor> inputs) {
  Recording* outer = innermost(thread_state.recording);
  if (outer == nullptr || thread_state.solver != nullptr) return function(inputs);

  RandomPositions random(inputs);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  Tensor result;
  {
    const ModeScope as_outside(current_mode());
    Tape tape;
    Recording& inner = recording_of(tape);
    inner.refuse_tensors_of(*outer);
    std::vector<Tensor> arguments;
    for (const Tensor& input : inputs) {
      if (outer->refuses(input))
        fail("recompute: an argument is on the tape outside an enclosing recompute");
      arguments.push_back(input.defined() ? view::of(input) : input);
      if (outer->follows(input)) inner.watch(arguments.back());
    }
    result = function(arguments);
    if (inner.refuses(result))
      fail("recompute: its result is on the tape outside, so it must be one of the arguments");
    if (!inner.follows(result)) return result;
    inner.slot_for(result);  // which may be a parameter itself
    for (Tensor& parameter : inner.parameters()) all.push_back(std::move(parameter));
  }
  return call(
      Recomputed{std::move(function), static_cast<int>(inputs.size()), std::move(random), &result},
      std::vector<Argument>(all.begin(), all.end()));
}

}  // namespace spool::detail
