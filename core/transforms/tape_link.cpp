// On an open tape, the outermost transform writes a trail of all that depends on the tape's
// tensors. That trail is the backward pass of one node. Its outputs are not only the results: the
// function may have stored any tensor that it computed, and a gradient must come back through that
// too.

#include "spool/core/transforms/tape_link.h"

#include <unordered_set>

#include "spool/core/tape/call.h"
#include "spool/core/tape/contents.h"
#include "spool/core/transforms/trail.h"

namespace spool::detail {
namespace {

struct LinkedTrail {
  Trail trail;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
};

struct Transformed {
  static constexpr LayerInfo info = {.name = "transform", .inputs = {Port("data").list()}};
  std::shared_ptr<const LinkedTrail> linked;

  // The node's true outputs take the place of this empty one.
  static void infer(Inference& c) { c.output({0}, DType::f32); }
  static void keep(Keep& /*nothing*/) {}
  static void forward(Forward& c) { c.output(); }

  void backward(Backward& c) const {
    Shadows shadows(linked->trail.buffers);
    for (int n = 0; n < c.output_count(); ++n) {
      if (c.has_output_grad(n)) shadows.add(linked->outputs[n], c.unrounded_output_grad(n), false);
    }
    // A gradient for a part of an input goes straight to the tape, which takes time for that part
    // alone.
    std::vector<bool> is_direct(c.input_count());
    for (int n = 0; n < c.input_count(); ++n) {
      if (is_half(c.input(n).dtype())) continue;
      shadows.set_source(linked->inputs[n], [&c, &is_direct, n] {
        is_direct[n] = true;
        return c.partial_input_grad(n).tensor();
      });
    }
    linked->trail.pull_back(shadows);
    for (int n = 0; n < c.input_count(); ++n) {
      const Tensor gradient = shadows.read(linked->inputs[n]);
      if (gradient.defined() && !is_direct[n]) c.pass(n, gradient);
    }
  }
};

class TapeLevel final : public TrailLevel {
 public:
  TapeLevel(TapeContents& tape, LinkedTrail& linked, std::vector<Tensor>& inputs,
            std::vector<Slot*>& outputs)
      : TrailLevel(linked.trail),
        tape_(tape),
        linked_(linked),
        inputs_(inputs),
        outputs_(outputs) {}

 private:
  // A copy has a storage of its own, which no constant such as a detached view can share.
  Tensor adopt(const Tensor& handle, Tensor current) override {
    const TensorFields& self = fields(handle);
    if (!tape_.follows(handle) && !tape_.refuses(handle)) {
      // But an earlier call may have handed out a view of the copy, which was then detached.
      if (!copies_.contains(self.storage.get())) return current;
      const LayerCode as_constant(false);
      return copy_of(current);
    }
    if (follows(current)) return current;
    Tensor& copy = tape_.stand_ins[{self.is_parameter ? self.storage.get() : nullptr,
                                    self.storage->version, self.origin.number}];
    if (!copy.defined()) copy = copy_of(current);
    if (copies_.insert(fields(copy).storage.get()).second) {
      inputs_.push_back(handle);
      linked_.inputs.push_back(follow(copy));
    }
    return copy;
  }

  bool take_backward(TapeContents& tape, std::span<const Tensor> /*outputs*/,
                     std::span<const Tensor> /*gradients*/) override {
    if (&tape == &tape_) fail("a tape cannot be played within a function that it is recording");
    return false;
  }

  void note_result(Tensor& x) override {
    if (!follows(x) || tape_.follows(x)) return;
    for (Observer* observer = next(); observer != nullptr && outputs_.empty();
         observer = observer->next())
      observer->before_watching(tape_, x);
    tape_.watch(x);
    outputs_.push_back(tape_.find(x));
    outputs_.back()->is_watched = false;
    linked_.outputs.push_back(place_of(x));
  }

  TapeContents& tape_;
  LinkedTrail& linked_;
  std::vector<Tensor>& inputs_;
  std::vector<Slot*>& outputs_;
  std::unordered_set<const Storage*> copies_;
};

std::vector<Tensor> results_of(const std::function<std::vector<Tensor>()>& work) {
  std::vector<Tensor> results = work();
  for (Tensor& result : results) Level::hand_to_user(result);
  return results;
}

}  // namespace

std::vector<Tensor> run_transform(std::string_view name,
                                  const std::function<std::vector<Tensor>()>& work) try {
  TapeContents* tape = innermost(thread_state.tape);
  const Level* level = Level::innermost();
  if (tape == nullptr || tape->is_consumed() ||
      (level != nullptr && level->is_in_same_tape_scope()))
    return results_of(work);

  const auto linked = std::make_shared<LinkedTrail>();
  std::vector<Tensor> inputs;
  std::vector<Slot*> outputs;
  const auto add_node = [&] {
    if (outputs.empty()) return;
    const std::vector<Argument> arguments(inputs.cbegin(), inputs.cend());
    call(Transformed{linked}, arguments);
    Node& node = *tape->last_node();
    node.outputs = tape->arena().make_array<Edge>(outputs.size());
    for (std::size_t n = 0; n < outputs.size(); ++n) node.outputs[n].slot = outputs[n];
  };
  std::vector<Tensor> results;
  try {
    const TapeLevel link(*tape, *linked, inputs, outputs);
    results = results_of(work);
  } catch (...) {
    add_node();  // for what the function had stored by then
    throw;
  }
  add_node();
  return results;
} catch (const Error& error) {
  fail("{}: {}", name, error.what());
}

}  // namespace spool::detail
