// Seeded random graphs of layers and views, with shared and unused values.

#include <random>

#include "checks.h"

namespace {

/// Every value is [3, 4], so any may follow any other.
Tensor random_layer(unsigned choice, const Tensor& a, const Tensor& b) {
  switch (choice % 16) {
    case 0: return a + b;
    case 1: return tanh(a - b);
    case 2: return sin(a * b);
    case 3: return sigmoid(a) * mean(b, {.axis = 0});
    case 4: return a - sum(b, {.axis = 1, .keepdims = true}) / 4;
    case 5: return reshape(transpose(a), {3, 4});
    case 6: return transpose(softmax(transpose(a + b)));
    case 7: return tanh(matmul(matmul(a, transpose(b)), a));
    case 8:
      return concat({slice(a, {.axis = 1, .step = 2}), slice_channel(b, {.num_outputs = 2})[1]}, 1);
    case 9: return broadcast_to(select(a, 0, 1), {3, 4});
    case 10:
      return sum_to_one_norm(exp(tanh(a)), {.axis = 0}) + unsqueeze(prod_sum(a, b, 1), 1) / 4;
    case 11: return dropout(a + a, {.p = 0.3}) / 2;
    case 12: return shift_relu(a + b, {.slope = 0.3, .shift = 0.1, .range = 0.5});
    case 13: return sum(stack({a, -b, b}), {.axis = 0});
    case 14: return tanh(circular_convolution(a, select(b, 0, 0)));
    default: return lstm_cell(concat({a, b, b, a}, 1), b).hidden;
  }
}

/// A few layers on `values`, among them transforms of such programs, which capture all values.
Tensor random_program(std::vector<Tensor> values, std::mt19937& choose, int depth) {
  const auto inner = [&](const Tensor& x) {
    std::vector<Tensor> with_argument = values;
    with_argument.push_back(x);
    return random_program(with_argument, choose, depth - 1);
  };
  for (int n = 0; n < 3; ++n) {
    const Tensor a = values.back();
    const Tensor b = values[choose() % values.size()];
    switch (depth > 0 && n == 1 ? choose() % 5 : 5) {
      case 0: values.push_back(grad([&](const Tensor& x) { return sum(inner(x) * b); }, a)); break;
      case 1: values.push_back(jvp(inner, a, b).second); break;
      case 2: values.push_back(std::apply(std::plus(), vjp(inner, a, b))); break;
      case 3: values.push_back(mean(vmap(inner)(stack({a, b})), {.axis = 0})); break;
      case 4: values.push_back(mean(jacobian(inner, a), {.axis = {1, 2}})); break;
      default:
        // gradcheck cannot hold a shift still that differs from sample to sample.
        const unsigned choice = choose() % 16;
        values.push_back(random_layer(choice == 12 ? 0 : choice, a, b));
    }
  }
  return values.back();
}

}  // namespace

TEST_CASE("random graphs pass gradcheck") {
  for (unsigned graph = 0; graph < 200; ++graph) {
    const auto function = [graph](std::vector<Tensor> values) {
      std::mt19937 choose(graph);
      for (int n = 0; n < 10; ++n) {
        const Tensor a = values[values.size() - 1 - choose() % 2];
        const Tensor b = values[choose() % values.size()];
        values.push_back(random_layer(choose(), a, b));
      }
      return std::vector{values.back(), values[choose() % values.size()]};
    };
    seed(graph);
    const GradcheckReport report = gradcheck(function, {normal({3, 4}), normal({3, 4})});
    CHECK_MESSAGE(report.passed, "graph ", graph, ": ", to_string(report));
  }
}

TEST_CASE("random nests of transforms pass gradcheck, and are the same replayed" * heavy) {
  for (unsigned graph = 0; graph < 120; ++graph) {
    INFO("graph ", graph);
    const auto function = [graph](const std::vector<Tensor>& values) {
      std::mt19937 choose(graph);
      return random_program(values, choose, 1 + static_cast<int>(graph % 3));
    };
    seed(graph);
    const std::vector inputs = {normal({3, 4}, 0, 0.5, f64), normal({3, 4}, 0, 0.5, f64)};
    const auto method = graph % 2 == 0 ? Differentiation::reverse : Differentiation::forward;
    const GradcheckReport report = gradcheck(function, inputs, {.method = method});
    CHECK_MESSAGE(report.passed, to_string(report));
    // Where the terms of a result cancel, only their rounding is left, which has no digits to
    // compare.
    CHECK_CLOSE(replay(function)(inputs) + 1e-6, 1e-9, numbers(function(inputs) + 1e-6));
  }
}
