// Workloads whose time goes into a sparse update, and into linear algebra.

#include <cmath>
#include <numbers>

#include "bench/workloads.h"

namespace bench {

Loss recommender(Inputs& inputs) {
  constexpr std::int64_t entries = 1'000'000, width = 64, batch = 1024;
  const Parameter table = inputs.parameter("table", {entries, width}, 0.2);
  table.make_sparse();
  const Tensor user = inputs.batch("user", random_integers({batch}, 0, entries / 2));
  const Tensor item = inputs.batch("item", random_integers({batch}, entries / 2, entries));
  const Tensor liked = inputs.batch("liked", random_integers({batch}, 0, 2, {DType::f32}));
  return [=] {
    const Tensor score = sum(embedding(user, table) * embedding(item, table), {.axis = 1});
    return binary_cross_entropy_with_logits(score, liked);
  };
}

Loss gaussian_process(Inputs& inputs) {
  constexpr std::int64_t points = 500, features = 4;
  const Parameter log_length = inputs.parameter("log_length", {features}, 0.1);
  const Parameter log_signal = inputs.parameter("log_signal", {1}, 0.1);
  const Parameter log_noise = inputs.parameter("log_noise", {1}, 0.1, -1);
  const Tensor x = inputs.batch("x", normal({points, features}));
  const Tensor y = inputs.batch("y", normal({points, 1}));
  const Tensor identity = cast(unsqueeze(arange(points), 1) == arange(points), DType::f32);
  return [=] {
    const Tensor z = x / exp(log_length);
    const Tensor half_square = 0.5 * sum(z * z, {.axis = 1, .keepdims = true});
    const Tensor closeness = matmul(z, transpose(z)) - half_square - transpose(half_square);
    const Tensor factor = cholesky(exp(closeness + log_signal) + exp(log_noise) * identity);
    const Tensor white = solve_triangular(factor, y, {.upper = false});
    const Tensor diagonal = slice(flatten(factor), {.step = points + 1});
    return 0.5 * mean(white * white) + mean(log(diagonal)) + 0.5 * std::log(2 * std::numbers::pi);
  };
}

}  // namespace bench
