// On an open tape, the outermost transform writes a trail of all that depends on the tape's
// tensors. That trail is the backward pass of one node. Its outputs are not only the results: the
// function may have stored any tensor that it computed, and a gradient must come back through that
// too.

#include "spool/core/transforms/tape_link.h"

#include <map>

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
    linked->trail.pull_back(shadows);
    for (int n = 0; n < c.input_count(); ++n) {
      const Tensor gradient = shadows.read(linked->inputs[n]);
      if (gradient.defined()) c.pass(n, gradient);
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
    if (follows(current) || !(tape_.follows(handle) || tape_.refuses(handle))) return current;
    const TensorFields& self = fields(handle);
    Tensor& copy = copies_[{self.storage.get(), self.storage->version,
                            self.is_parameter ? 0 : self.origin.number + 1}];
    if (!copy.defined()) {
      copy = copy_of(current);
      inputs_.push_back(handle);
      linked_.inputs.push_back(follow(copy));
    }
    return copy;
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
  std::map<std::tuple<const Storage*, std::uint64_t, std::size_t>, Tensor> copies_;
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
  std::vector<Tensor> results;
  {
    const TapeLevel link(*tape, *linked, inputs, outputs);
    results = results_of(work);
  }
  if (outputs.empty()) return results;
  const std::vector<Argument> arguments(inputs.cbegin(), inputs.cend());
  call(Transformed{linked}, arguments);
  Node& node = *tape->last_node();
  node.outputs = tape->arena().make_array<Edge>(outputs.size());
  for (std::size_t n = 0; n < outputs.size(); ++n) node.outputs[n].slot = outputs[n];
  return results;
} catch (const Error& error) {
  fail("{}: {}", name, error.what());
}

}  // namespace spool::detail
