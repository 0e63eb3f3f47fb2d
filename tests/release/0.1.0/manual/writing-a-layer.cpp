#include <spool/spool.h>
using namespace spool;

struct Softsign : Elementwise<Softsign> {
  static constexpr LayerInfo info = {.name = "softsign"};
  static Value value(Value x) { return x / (1 + abs(x)); }
};

struct UnitLength : Rowwise<UnitLength> {
  static constexpr LayerInfo info = {.name = "unit_length"};
  static Value value(Value x) { return x / sqrt(sum(x * x)); }
};
// y = x - strength mean(x), along one axis
struct Centre {
  static constexpr LayerInfo info = {.name = "centre", .description = "Takes off a row's mean."};
  int axis = -1;
  double strength = 1;
  void declare(Fields& f) {
    f("axis", axis, "The axis of a row.");
    f("strength", strength, "How much of the mean to take off.", {.min = 0, .max = 1});
  }

  void infer(Inference& c) const {
    resolve_axis(axis, c.input().shape());
    c.output_like(c.input(), c.floating_dtype());
  }
  void keep(Keep& /*nothing*/) const {}

  static const Formula& centred() {
    static const Formula formula = [](Value x, Value share) { return x - share * mean(x); };
    return formula;
  }
  void forward(Forward& c) const {
    c.run(centred(), {c.input(), strength}, {c.output()}, {.along = axis});
  }
  void backward(Backward& c) const {
    c.run(centred(), {c.output_grad(), strength}, {c.input_grad()}, {.along = axis});
  }
};

const Registration<Softsign, Centre> registration;  // only needed to find them by name

int main() {
  const auto all = [](const Tensor& x) {
    return call(UnitLength{}, {call(Softsign{}, {call(Centre{.axis = 0}, {x})})});
  };
  const Tensor x = normal({3, 4});
  return gradcheck(all, {x}) && gradcheck(*make_layer("centre", {"strength=0.5"}), {x}) ? 0 : 1;
}
