#include "checks.h"

namespace {

/// Its gradient should be 3 x^2 dy, and is that only below 1.
struct WrongCube : Elementwise<WrongCube> {
  static constexpr LayerInfo info = {.name = "wrong_cube"};
  static Value value(Value x) { return x * x * x; }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    return select(x < 1, 3, 2.99) * x * x * dy;
  }
};

/// Its outputs sum to 1, so with equal weights a gradient of 0 would look right.
struct WrongNormalization {
  static constexpr LayerInfo info = {.name = "wrong_normalization"};
  void infer(Inference& c) const { c.output_like(c.input()); }
  void forward(Forward& c) const { c.set_output(0, sum_to_one_norm(c.input())); }
  void backward(Backward& c) const { c.copy(0, c.input_grad()); }
};

}  // namespace

TEST_CASE("gradcheck fails on a wrong backward, and names the worst element") {
  const auto function = [](const Tensor& a, const Tensor& b) { return a + call(WrongCube{}, {b}); };
  CHECK(gradcheck(function, {ones({2}), tensor_of({0.1, 0.2, 0.3, 0.4}, {2, 2})}).passed);
  const GradcheckReport report =
      gradcheck(function, {ones({2}), tensor_of({0.1, 0.2, 1.5, 0.4}, {2, 2})});
  CHECK_FALSE(report.passed);
  CHECK_EQ(report.input, 1);
  CHECK_EQ(report.index, Shape{1, 0});
  CHECK_EQ(report.analytic / report.numeric, doctest::Approx(2.99 / 3));
  CHECK(fmt::format("{}", report)
            .starts_with("gradcheck FAILED: the worst element is [1, 0] of input 1"));
}

TEST_CASE("gradcheck weights the outputs at random") {
  CHECK_FALSE(gradcheck([](const Tensor& x) { return call(WrongNormalization{}, {x}); },
                        {tensor_of({1, 2})})
                  .passed);
}

TEST_CASE("gradcheck fails on NaN and on a gradient that was cut off") {
  CHECK_FALSE(gradcheck([](const Tensor& x) { return sqrt(x); }, {tensor_of({-1})}).passed);
  CHECK_FALSE(gradcheck([](const Tensor& x) { return detach(x); }, {ones({1})}).passed);
}

TEST_CASE("gradcheck fixes random numbers and holds shift_relu's shift") {
  const auto function = [](const Tensor& x) {
    return dropout(shift_relu(dropout(x), {.slope = 0.2, .range = 2}));
  };
  CHECK(gradcheck(function, {normal({4, 6})}).passed);
}

TEST_CASE("gradcheck reaches a module's parameters, and leaves them as they were") {
  const Linear layer(3, 2, {.dtype = DType::f64});
  const Tensor x = normal({4, 3}, 0, 1, f64);
  const Numbers before = numbers(layer.weight);
  CHECK(gradcheck([&] { return tanh(layer(x)); }, {layer.weight, layer.bias}).passed);
  CHECK_FALSE(gradcheck([&] { return call(WrongCube{}, {layer(x) + 9}); }, {layer.weight}).passed);
  CHECK_VALUES(layer.weight, before);
  CHECK_FALSE(layer.weight.has_grad());
  CHECK_REFUSED("must be f64", gradcheck([&] { return tanh(x); }, {Linear(1, 1).weight}));
  CHECK_REFUSED("takes 1 tensors, and was given 2",
                gradcheck([](const Tensor& a) { return a; }, {x, x}));
}
