#pragma once

#include "spool/core/layer/context.h"
#include "spool/core/layer/inference.h"
#include "spool/core/runtime/random.h"

namespace spool {

namespace detail {
struct Node;
class LayerCall;
}  // namespace detail

/// What a layer's `keep` works with: it names the tensors that backward will read, and the tape
/// lets go of the rest. A layer without `keep` has them all kept.
class Keep {
 public:
  Keep(detail::Node& node, DType first_output) : node_(node), first_output_(first_output) {}

  /// Whether input `n` will need a gradient.
  bool wants(int n) const;
  /// Whether the call is in training mode.
  bool training() const;
  /// Keeps input `n`.
  void input(int n = 0);
  /// Keeps output `n`.
  void output(int n = 0);
  /// Keeps every input.
  void inputs();
  /// Keeps every input and output.
  void everything();
  /// What `Backward::unrounded_output` needs.
  void unrounded_output();

 private:
  detail::Node& node_;
  DType first_output_;
};

/// What a layer's `forward` works with.
class Forward : public Context {
 public:
  /// How many inputs the call has.
  int input_count() const { return static_cast<int>(inputs_.size()); }
  /// Input `n`; undefined if it is optional and absent.
  const Tensor& input(int n = 0) const { return detail::at_port(inputs_, n).tensor(); }

  /// The tensor to fill, as `infer` stated it.
  const Tensor& output(int n = 0);
  /// Instead of that, a tensor that exists already, such as a view of an input.
  void set_output(int n, Tensor tensor);
  /// The shape that `infer` stated, without taking memory for it.
  const Shape& output_shape(int n = 0) const { return detail::at_port(outputs_, n).shape(); }

  /// Whether `gradcheck` has filled this held output already, so that it is to be read instead.
  bool is_held(int n) const { return holding_ && info().outputs[n].is_held; }

  /// A new tensor for an intermediate result that backward needs, where it is `stashed(n)`, with
  /// `n` counting the calls here from 0. There are at most four.
  Tensor stash(const Shape& shape, DType dtype) { return stash(backend().empty(shape, dtype)); }
  Tensor stash(Tensor tensor);

  /// The runtime's stream, for a layer that lists it in its resources.
  Random& random() const;
  /// Whether `recompute` is making this call a second time, when it must not update state again.
  bool is_repeat() const;

 private:
  friend class detail::LayerCall;
  Forward(const LayerInfo& info, Runtime& runtime, Mode mode, std::span<const Argument> inputs,
          std::span<Tensor> outputs)
      : Context(info, runtime, mode), inputs_(inputs), outputs_(outputs) {}

  Tensor* find_overwritable(const Tensor& result) const;

  std::span<const Argument> inputs_;
  std::span<Tensor> outputs_;
  detail::Node* node_ = nullptr;  // null unless the call is being recorded
  Tensor* overwritten_ = nullptr;
  bool holding_ = false;
};

}  // namespace spool
