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
