// Inputs near the ends of a dtype's range, beyond what the table's column of extremes tries.

#include <cmath>
#include <numbers>
#include <set>

#include "checks.h"

namespace {

using OfTensor = std::function<Tensor(const Tensor&)>;

Tensor trained_batch_norm(const Tensor& x) {
  const ModeScope training(Mode::training);
  return BatchNorm(x.size(1), {.eps = 0, .dtype = x.dtype()})(x);
}

Parameter with_gradient(const Numbers& gradient, DType dtype) {
  Parameter weight(zeros({std::ssize(gradient)}, {dtype}));
  Tape tape;
  tape.backward({weight}, {tensor_of(gradient, weight.shape(), dtype)});
  return weight;
}

}  // namespace

TEST_CASE("normalizations ignore the scale of their input, up to both ends of the range") {
  const std::vector<OfTensor> functions = {
      [](const Tensor& x) { return x / norm(x / 8, {.axis = 1, .keepdims = true}); },
      [](const Tensor& x) { return layer_norm(x, ones({5}, options_of(x)), {}, {.eps = 0}); },
      [](const Tensor& x) { return rms_norm(x, ones({5}, options_of(x)), {.eps = 0}); },
      [](const Tensor& x) { return cosine_similarity(x, select(x, 0, 0), {.eps = 0}); },
      [](const Tensor& x) { return sum_to_one_norm(abs(x)); },
      trained_batch_norm};
  seed(3);
  for (const auto& [dtype, scales] : {std::pair{DType::f32, Numbers{0x1p-100, 0x1p70, 0x1p127}},
                                      {DType::f64, Numbers{0x1p-900, 0x1p600, 0x1p1023}}}) {
    const Tensor x = uniform({4, 5}, -1.9, 1.9, {dtype});
    for (const OfTensor& function : functions) {
      const Tensor weights = uniform(function(x).shape(), 1, 2, {dtype});
      const auto weighted = [&](const Tensor& data) { return function(data) * weights; };
      for (const double scale : scales) {
        INFO("function ", &function - functions.data(), " times ", scale);
        CHECK_CLOSE(function(x * scale), 1e-6, numbers(function(x)));
        CHECK_CLOSE(replay(function)(x * scale), 1e-5, numbers(function(x)));
        if (scale == scales.back()) continue;  // its gradients are denormals
        CHECK_CLOSE(from_values(gradient_of(weighted, x * scale)) * scale, 1e-4,
                    gradient_of(weighted, x));
      }
    }
  }
}

TEST_CASE("a huge constant row is standardized to zeros") {
  const Tensor weights = tensor_of({1, 2, 6});
  const auto standardized = [&](const Tensor& x) { return layer_norm(x, weights); };
  CHECK_VALUES(standardized(full({3}, 3e38)), {0, 0, 0});
  CHECK_EQ(difference(gradient_of(standardized, full({3}, 3e38)),
                      gradient_of(standardized, ones({3})), 1e-6),
           "");
  const ModeScope training(Mode::training);
  const BatchNorm module(1);
  CHECK_VALUES(module(full({3, 1}, 3e38)), {0, 0, 0});
  CHECK_CLOSE(module.running_mean, 1e-6, {3e37});
}

TEST_CASE("means whose sums overflow") {
  const Tensor huge = full({8}, 3e38);
  CHECK_CLOSE(mean(huge), 1e-6, {3e38});
  CHECK_CLOSE(huber_loss(huge, zeros({8})), 1e-6, {3e38});
  CHECK_CLOSE(mse_loss(tensor_of({3e19, 0, 0, 0}), zeros({4})), 1e-6, {2.25e38});
  CHECK_CLOSE(cross_entropy(tensor_of({0, 3e38, 0, 3e38}, {2, 2}), from_values({0, 0})), 1e-6,
              {3e38});
}

TEST_CASE("the gradient of a norm that its half type cannot hold") {
  const Tensor x = full({4}, 60000, {DType::f16});
  CHECK(gradient_of([](const Tensor& data) { return norm(data); }, x) == Numbers(4, 0.5));
}

TEST_CASE("clipping by a norm whose square overflows, or that overflows itself") {
  for (const auto& [dtype, unit] :
       {std::pair{DType::f32, 1e19}, {DType::f32, 8e37}, {DType::f64, 1e200}}) {
    const Parameter first = with_gradient({3 * unit}, dtype);
    const Parameter second = with_gradient({0, -4 * unit}, dtype);
    const double length = dtype == DType::f32 && unit > 7e37 ? inf : 5 * unit;
    CHECK_CLOSE(clip_grad_norm({first, second}, inf), 1e-6, {length});
    CHECK_CLOSE(first.grad(), 1e-6, {3 * unit});
    clip_grad_norm({first, second}, 1e-3);
    CHECK_CLOSE(first.grad(), 1e-6, {0.6e-3});
    CHECK_CLOSE(second.grad(), 1e-6, {0, -0.8e-3});
  }
}

TEST_CASE("infinite logits") {
  const Tensor logits = tensor_of({inf, 0, inf, -inf}, {1, 4});
  CHECK_VALUES(softmax(logits), {0.5, 0, 0.5, 0});
  CHECK_VALUES(logsumexp(logits), {inf});
  const Numbers drawn = numbers(categorical(broadcast_to(logits, {64, 4})));
  CHECK(std::set(drawn.begin(), drawn.end()) == std::set<double>{0, 2});
  CHECK_CLOSE(cross_entropy(logits, from_values({2})), 1e-6, {std::numbers::ln2});
  CHECK_VALUES(binary_cross_entropy_with_logits(tensor_of({inf, -inf, inf}), tensor_of({1, 0, 0}),
                                                {Reduction::none}),
               {0, 0, inf});
}

TEST_CASE("attention whose scores overflow") {
  const Tensor value = tensor_of({1, 2, 4}, {3, 1});
  const Tensor query = tensor_of({1e30}, {1, 1});
  CHECK_VALUES(attention(query, tensor_of({1, 1e30, -1e30}, {3, 1}), value), {2});
  if (!tested_device().is_host()) return;  // elsewhere, scores that overflow are equal
  CHECK_VALUES(attention(query, tensor_of({1e20, 1e30, 1e25}, {3, 1}), value), {2});
  CHECK_VALUES(attention(query, tensor_of({-1e25, -1e30, -1e20}, {3, 1}), value), {4});
}

TEST_CASE("sharpen with a small power sees far below a row's largest value") {
  const Tensor x = tensor_of({1e30, 1e-30});
  CHECK_VALUES(sharpen(x, zeros({1})), {0.5, 0.5});
  CHECK_CLOSE(sharpen(x, full({1}, 1.0 / 60)), 1e-5, {10.0 / 11, 1.0 / 11});
}

TEST_CASE("a branch that is not selected passes on no gradient, whatever its slope") {
  const std::vector<OfTensor> functions = {
      [](const Tensor& x) { return sqrt(x); },      [](const Tensor& x) { return log(x); },
      [](const Tensor& x) { return log1p(x - 1); }, [](const Tensor& x) { return 1 / x; },
      [](const Tensor& x) { return pow(x, 0.5); },  [](const Tensor& x) { return exp(100 - x); }};
  for (const OfTensor& function : functions) {
    CHECK(gradient_of([&](const Tensor& x) { return where(x > 0, function(x), 0); },
                      tensor_of({0, -1})) == Numbers{0, 0});
  }
}

TEST_CASE("signed_sqrt without eps, where squares underflow") {
  CHECK_CLOSE(signed_sqrt(tensor_of({-1e-30, 0}), {.eps = 0}), 1e-6, {-1e-15, 0});
}
