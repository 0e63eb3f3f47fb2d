// Reordering along an axis: backward, or in a circle.

#include "spool/layers/authoring.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Flip : FlipOptions {
  static constexpr LayerInfo info = {.name = "flip",
                                     .description = "A copy in which some axes run backward."};
  void declare(Fields& f) { f("axis", axis, "The axes to reverse."); }

  void infer(Inference& c) const {
    axis.resolve(c.input().shape());
    c.output_like(c.input());
  }
  void solve(Solving& c) const { c.same_as_input(); }
  void keep(Keep& /*nothing*/) const {}

  Tensor reversed(Tensor x) const {
    const AxisMask mask = axis.resolve(x.shape());
    for (int n = 0; n < x.rank(); ++n) {
      if (has_axis(mask, n)) x = view::slice(x, n, x.size(n) - 1, x.size(n), -1);
    }
    return x;
  }
  void forward(Forward& c) const { c.copy(reversed(c.input()), c.output()); }
  void backward(Backward& c) const { c.copy(reversed(c.output_grad()), c.input_grad()); }
};

const Registration<Flip> flip_layer;

}  // namespace

Tensor flip(const Tensor& x, const FlipOptions& options) { return call(Flip{options}, {x}); }

Tensor roll(const Tensor& x, std::int64_t shift, int axis) {
  const std::int64_t size = x.size(resolve_axis(axis, x.shape(), "roll: axis"));
  const std::int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  const std::vector<Tensor> parts = split(x, {size - moved, moved}, axis);
  return concat({parts[1], parts[0]}, axis);
}

}  // namespace spool
