#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"

namespace spool {
namespace {

struct Cast {
  static constexpr LayerInfo info = {
      .name = "cast",
      .description =
          "The values in another dtype. Reals round to nearest, or toward zero for an integer "
          "dtype.",
  };
  DType dtype = DType::f32;
  void declare(Fields& f) {
    f("dtype", dtype, "The result's.", {"bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"},
      {.required = true});
  }

  void infer(Inference& c) const { c.output_like(c.input(), dtype); }
  void solve(Solving& c) const {
    c.same_as_input();
    c.set_output_dtype(0, dtype);
  }
  void keep(Keep& /*nothing*/) const {}

  void forward(Forward& c) const {
    if (c.input().dtype() == dtype) return c.set_output(0, c.input());
    c.copy(c.input(), c.output());
  }
  void backward(Backward& c) const { c.pass(0, c.unrounded_output_grad()); }
};

struct Detach {
  static constexpr LayerInfo info = {
      .name = "detach",
      .description = "The same elements, through which no gradient passes.",
      .inputs = {Port("data").constant()},
  };
  void infer(Inference& c) const { c.output_like(c.input()); }
  void solve(Solving& c) const { c.same_as_input(); }
  void forward(Forward& c) const { c.set_output(0, c.input()); }
};

const Registration<Cast, Detach> casts;

}  // namespace

Tensor cast(const Tensor& x, DType dtype) { return call(Cast{dtype}, {x}); }
Tensor detach(const Tensor& x) { return call(Detach{}, {x}); }

}  // namespace spool
