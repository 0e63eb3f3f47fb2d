#pragma once

#include "spool/core/layer/context.h"

namespace spool {

namespace detail {
struct Node;
}

/// What a layer's `backward` works with.
class Backward : public Context {
 public:
  Backward(detail::Node& node, Runtime& runtime);

  /// How many inputs the call had.
  int input_count() const;
  /// How many outputs it had, hidden ones too.
  int output_count() const;

  /// Those that `keep` did not name have a shape and a dtype, but need not have data.
  const Tensor& input(int n = 0) const;
  /// Output `n`, which likewise has data only if it was kept.
  const Tensor& output(int n = 0) const;
  /// What forward put aside with its `n`th `stash`.
  const Tensor& stashed(int n = 0) const;

  /// The first output. A half type rounds it too coarsely for a gradient such as 1 - y^2, so then
  /// it is computed again in f32, by this formula.
  const Tensor& unrounded_output(const Formula& value, List<Operand> inputs,
                                 const RunOptions& options = {});

  /// Zeros if no gradient reached output `n`.
  const Tensor& output_grad(int n = 0);
  /// The same, but still in f32 if it was summed so for a half type. It suits a layer that only
  /// hands its gradient on.
  const Tensor& unrounded_output_grad(int n = 0);
  /// Whether any gradient reached output `n`.
  bool has_output_grad(int n) const;

  /// Whether input `n` needs a gradient. At least one does.
  bool wants(int n) const;

  /// Where the gradient of input `n` goes. The request is "skip" if it is not wanted, "write" for
  /// the first gradient to reach that tensor, and "add" after that. So fill destinations in the
  /// order in which they were asked for: two inputs may be the same tensor. For an input of a half
  /// type, the destination may be in f32.
  Destination input_grad(int n = 0);

  /// The same for a layer that fills only a part: it is zeroed if unwritten, and is to be added to.
  Destination partial_input_grad(int n = 0);

  /// Gives input `n` a gradient that exists already, without a copy where that is possible.
  void pass(int n, const Tensor& gradient);
  /// Adds `values` [n, width] to the rows `rows` [n] of the gradient of input `n`. A sparse
  /// parameter keeps it in that form.
  void pass_rows(int n, const Tensor& rows, const Tensor& values);

 private:
  detail::Node& node_;
  std::unique_ptr<Tensor> unrounded_;
};

}  // namespace spool
