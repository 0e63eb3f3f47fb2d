// Half types round results, but never a running sum or an intermediate value.

#include "checks.h"

TEST_CASE("attention with dropout keeps its scores in f32") {
  const ModeScope training(Mode::training);
  const Tensor x = tensor_of({100, 200, 300, 400, 500, 600}, {3, 2}, DType::f16);
  CHECK_VALUES(attention(x, x, x, {.dropout = 1e-9}), {500, 600, 500, 600, 500, 600});
  seed(2);
  const Tensor q = cast(normal({2, 8, 16}, 0, 6), DType::bf16);
  const Tensor k = cast(normal({2, 8, 16}, 0, 6), DType::bf16);
  const Tensor dropped = attention(q, k, k, {.dropout = 1e-9});
  CHECK(dropped.dtype() == DType::bf16);
  CHECK_CLOSE(dropped, 0x1p-8, numbers(attention(q, k, k)));
}

TEST_CASE("a recurrent module's states and gradients survive many steps of bf16 data" * heavy) {
  seed(1);
  const Tensor x = cast(normal({600, 2, 3}), DType::bf16);
  const auto check = [&](auto module) {
    const auto results = [&](const Tensor& data) {
      Tape tape;
      const Tensor y = module(data).output;
      CHECK(y.dtype() == data.dtype());
      tape.backward(sum(y));
      std::vector<Numbers> found = {numbers(y)};
      for (const auto& [name, weight] : Parameters(module)) {
        found.push_back(numbers(weight.grad()));
        weight.clear_grad();
      }
      return found;
    };
    const std::vector<Numbers> got = results(x);
    const std::vector<Numbers> want = results(cast(x, DType::f32));
    for (std::size_t n = 0; n < got.size(); ++n) CHECK_EQ(difference(got[n], want[n], 0x1p-8), "");
  };
  check(Lstm(3, 4));
  check(Gru(3, 4));
}

TEST_CASE("one layer's many terms for an element are summed in f32") {
  const Tensor index = zeros({1024}, {DType::i64});
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [&](const Tensor& x) { return embedding(index, reshape(x, {1, 1})); },
      [&](const Tensor& x) { return gather(x, 0, index); },
      [](const Tensor& x) { return broadcast_to(x, {1024}); },
      [](const Tensor& x) { return pad(x, {.after = 1023, .mode = PadMode::replicate}); },
      [](const Tensor& x) { return adaptive_avg_pool2d(reshape(x, {1, 1, 1, 1}), 32); }};
  for (const auto& function : functions)
    CHECK(gradient_of(function, ones({1}, {DType::bf16})) == Numbers{1024});
  CHECK_VALUES(select(cumsum(ones({1024}, {DType::bf16}), 0), 0, -1), {1024});
}
