#include "spool/layers/authoring.h"
#include "spool/layers/indexing.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

struct Picking {
  int axis = 0;
  void declare(Fields& f) { f("axis", axis, "The axis that the index counts along."); }
  void keep(Keep& keep) const { keep.input(1); }
};

struct IndexSelect : Picking {
  static constexpr LayerInfo info = {
      .name = "index_select",
      .description = "The slices of data along an axis that index [n] names.",
      .inputs = {"data", Port("index").constant()},
  };
  void infer(Inference& c) const {
    c.expect_integer(1);
    c.expect_rank(1, 1, 1, "[n]");
    const Shape& x = c.input(0).shape();
    c.output(x.with(resolve_axis(axis, x), c.input(1).count()), c.input(0).dtype());
  }
  void solve(Solving& c) const {
    Shape& y = c.output(0, c.input(0, 1).rank());
    c.same_but_axis(c.input(0), y, axis);
    c.same(y[axis], c.input(1, 1, 1)[0]);
  }
  void forward(Forward& c) const {
    c.backend().gather(c.input(0), {resolve_axis(axis, c.input(0).shape()), c.input(1), Tensor()},
                       c.output());
  }
  void backward(Backward& c) const {
    c.backend().scatter_add(c.output_grad(),
                            {resolve_axis(axis, c.input(0).shape()), c.input(1), Tensor()},
                            c.input_grad(0));
  }
};

struct Gather : Picking {
  static constexpr LayerInfo info = {
      .name = "gather",
      .description =
          "y[..., i, ...] = data[..., index[..., i, ...], ...]. The shapes of data and index may "
          "differ only on the axis.",
      .inputs = {"data", Port("index").constant()},
      .resources = {.workspace = true},
  };
  void infer(Inference& c) const {
    c.expect_integer(1);
    const Shape& x = c.input(0).shape();
    const Shape& index = c.input(1).shape();
    if (x.rank() != index.rank() || x.without(resolve_axis(axis, x)) != index.without(axis))
      fail("data {} and index {} may differ only on axis {}", x, index, axis);
    c.output(index, c.input(0).dtype());
  }
  void solve(Solving& c) const {
    c.same_but_axis(c.input(0, 1), c.input(1, 1), axis);
    c.same_as_input(1);
  }

  /// Where each element of the result lies in `x`, both in row-major order.
  Tensor positions(const Context& c, const Tensor& x, const Tensor& index) const {
    static const Formula position = [](Value i, Value size, Value count, Value inner) {
      require(i >= 0 && i < size, "index {} is out of range", i);
      const Value n = index_in_row();
      return (quotient(n, count * inner) * size + i) * inner + n % inner;
    };
    const Tensor flat = c.workspace(index.shape(), DType::i64);
    c.run(position, {index, x.size(axis), index.size(axis), contiguous_strides(x.shape())[axis]},
          {flat});
    return view::reshape(flat, {flat.count()});
  }
  static Tensor flat(const Context& c, const Tensor& x) {
    return reshaped(c.backend(), x, {x.count()});
  }

  void forward(Forward& c) const {
    c.backend().gather(flat(c, c.input(0)), {0, positions(c, c.input(0), c.input(1)), Tensor()},
                       flat(c, c.output()));
  }
  void backward(Backward& c) const {
    const Tensor& x = c.input(0);
    const auto scatter = [&](Destination target) {
      c.backend().scatter_add(flat(c, c.output_grad()), {0, positions(c, x, c.input(1)), Tensor()},
                              target.with(flat(c, target.tensor())));
    };
    // Adding in place costs only the elements that were taken, however often `x` is used.
    const Destination dx = c.input_grad(0);
    if (dx.tensor().is_contiguous()) return scatter(dx);
    const Tensor sums = c.workspace(x.shape(), compute_dtype(x.dtype()));
    scatter(sums);
    c.copy(sums, dx);
  }
};

const Registration<IndexSelect, Gather> picking_layers;

}  // namespace

Tensor index_select(const Tensor& x, int axis, const Tensor& index) {
  // As in PyTorch, a tensor of rank 0 counts as one row along axis 0 or -1.
  if (x.rank() == 0 && x.defined() && index.count() == 1)
    return reshape(index_select(reshape(x, {1}), axis, flatten(index)), {});
  return call(IndexSelect{{axis}}, {x, index});
}
Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  if (x.rank() == 0 && x.defined() && index.rank() <= 1)
    return reshape(gather(reshape(x, {1}), axis, flatten(index)), index.shape());
  return call(Gather{{axis}}, {x, index});
}

}  // namespace spool
