#include "checks.h"

TEST_CASE("sort is stable, with NaN as the largest") {
  const Tensor x = tensor_of({2, nan_value, -inf, 2, inf, -0.0, 0});
  CHECK_VALUES(sort(x).indices, {2, 5, 6, 0, 3, 4, 1});
  CHECK_VALUES(sort(x, {.descending = true}).indices, {1, 4, 0, 3, 5, 6, 2});
  CHECK_VALUES(topk(x, 3).values, {nan_value, inf, 2});
  CHECK_VALUES(topk(x, 2, {.largest = false}).indices, {2, 5});
  CHECK_VALUES(argsort(from_values({(std::int64_t{1} << 60) + 1, std::int64_t{1} << 60})), {1, 0});
  CHECK(gradient_of([](const Tensor& a) { return topk(a, 2).values; }, tensor_of({1, 5, 2, 4})) ==
        Numbers{0, 1, 0, 1});
  CHECK_REFUSED("k is 8", topk(x, 8));
}

TEST_CASE("the sorting network agrees with the backend") {
  Backend& backend = Runtime::current().backend();
  for (const std::int64_t size : {1, 2, 7, 64, 100}) {
    const Tensor draws = random_integers({3, size}, 0, 9);
    const Tensor x = where(draws == 0, nan_value, cast(draws, DType::f32));
    for (const SortOrder order : {SortOrder::ascending, SortOrder::descending}) {
      const Tensor positions = empty(x.shape(), {DType::i64});
      backend.Backend::argsort(x, order, positions);
      CHECK_VALUES(positions, numbers(argsort(x, {.descending = order == SortOrder::descending})));
    }
  }
}

TEST_CASE("categorical draws by the softmax, and never a masked class") {
  seed(1);
  const Tensor logits = log(tensor_of({0.1, 0, 0.6, 0.3})) + 1000;
  const Tensor draws = categorical(broadcast_to(logits, {4000, 4}));
  const Tensor shares = mean(cast(unsqueeze(draws, 1) == arange(4), DType::f32), {.axis = 0});
  CHECK_CLOSE(shares, 0.05, {0.1, 0, 0.6, 0.3});
  CHECK_VALUES(select(shares, 0, 1), {0});
  CHECK_REFUSED("must be finite", categorical(tensor_of({-inf, -inf})));
  CHECK_REFUSED("must be finite", categorical(tensor_of({1, nan_value})));
}

TEST_CASE("padding") {
  const Tensor x = tensor_of({1, 2, 3});
  CHECK_VALUES(pad(x, {.before = 2, .after = 1, .value = 9}), {9, 9, 1, 2, 3, 9});
  CHECK_VALUES(pad(x, {.before = 2, .after = 4, .mode = PadMode::replicate}),
               {1, 1, 1, 2, 3, 3, 3, 3, 3});
  const auto reflect = [](const Tensor& a) {
    return pad(a, {.before = 2, .after = 1, .mode = PadMode::reflect});
  };
  CHECK_VALUES(reflect(x), {3, 2, 1, 2, 3, 2});
  CHECK(gradient_of(reflect, x) == Numbers{1, 3, 2});
  CHECK_REFUSED("too short", reflect(ones({2})));
  CHECK_VALUES(pad(arange(3), {.before = -1, .after = 1}), {1, 2, 0});
  CHECK_REFUSED("too short", pad(arange(3), {.before = -2, .after = -2}));

  const auto [values, mask] = pad_sequences({x, ones({0}), tensor_of({7})});
  CHECK_VALUES(values, {1, 0, 7, 2, 0, 0, 3, 0, 0});
  CHECK_VALUES(mask, {1, 0, 1, 1, 0, 0, 1, 0, 0});
  CHECK_REFUSED("only in their length", pad_sequences({x, ones({3, 1})}));
}

TEST_CASE("variance far from 0, and of too few elements") {
  CHECK_CLOSE(var(tensor_of({40000, 40001, 40002, 40003})), 1e-6, {5.0 / 3});
  CHECK_VALUES(var(ones({1})), {nan_value});
}
