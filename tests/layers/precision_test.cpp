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
  const Tensor wide = cast(k, DType::f32);
  CHECK_CLOSE(dropped, 0x1p-8, numbers(attention(cast(q, DType::f32), wide, wide)));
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

TEST_CASE("the gradient of a much-used tensor is summed in f32") {
  // Past 256, a sum in bf16 would no longer grow by 1.
  constexpr int uses = 320;
  const Tensor index = zeros({1}, {DType::i64});
  const Tensor one = ones({1, 1}, {DType::bf16});
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return relu(x); },
      [&](const Tensor& x) { return linear(one, x); },
      [&](const Tensor& x) { return attention(one, one, x); },
      [&](const Tensor& x) { return embedding(index, x); },
      [&](const Tensor& x) { return gather(x, 0, unsqueeze(index, 0)); },
      [](const Tensor& x) { return slice(x, {.end = 1}); },
      [](const Tensor& x) { return split(x, {1})[0]; },
      [](const Tensor& x) { return lerp(x, x, x); },
      [](const Tensor& x) { return cast(cast(x, DType::f32), DType::bf16); }};
  for (const auto& function : functions) {
    INFO("function ", &function - functions.data());
    const auto gradient = [&](Tensor x) {
      Tape tape;
      tape.watch(x);
      const Tensor made = x * 1;
      std::vector<Tensor> terms;
      terms.reserve(2 * uses);
      for (int n = 0; n < uses; ++n) terms.insert(terms.end(), {function(x), function(made)});
      tape.backward(sum(stack(terms)));
      return tape.grad(x);
    };
    CHECK(gradient(one).dtype() == DType::bf16);
    CHECK_VALUES(gradient(one), {2 * uses});
  }
}

TEST_CASE("an f64 is rounded to a half type once") {
  for (const auto& [dtype, step] : {std::pair{DType::f16, 0x1p-10}, {DType::bf16, 0x1p-7}}) {
    const double nudge = 0x1p-45;  // which an f32 would lose, and so see a tie
    const std::vector<double> near_ties = {1 + step / 2 + nudge, 1 + step / 2,
                                           -1 - 3 * step / 2 + nudge, 1 + 3 * step / 2};
    const Tensor x = empty({4}, {DType::f64});
    for (int n = 0; n < 4; ++n) x[n].assign(full({}, near_ties[n], {DType::f64}));
    const std::vector<double> rounded = {1 + step, 1, -1 - step, 1 + 2 * step};
    CHECK(cast(x, dtype).to_vector<double>() == rounded);
  }
}

TEST_CASE("an f32 weight gets the unrounded sum through its cast") {
  const Parameter weight(ones({1, 1}));
  const auto step = [&] {
    Tape tape;
    const Tensor rounded = transpose(cast(weight, DType::f16));
    std::vector<Tensor> terms(5);
    for (Tensor& term : terms) term = cast(rounded * 20'000, DType::f32);
    tape.backward(sum(stack(terms)));
  };
  step();
  CHECK_VALUES(weight.grad(), {100'000});
  replay(step)();
  CHECK_VALUES(weight.grad(), {200'000});
}

TEST_CASE("a half-precision parameter's gradient is summed in f32 over backward passes") {
  for (const ReplayMode mode : {ReplayMode::off, ReplayMode::on}) {
    const Parameter weight(ones({2}, {DType::bf16}));
    auto step =
        replay([&] { Tape().backward({weight}, {ones({2}, {DType::bf16})}); }, {.mode = mode});
    for (int n = 0; n < 320; ++n) step();
    CHECK(weight.grad().dtype() == DType::bf16);
    CHECK_VALUES(weight.grad(), {320, 320});
    weight.grad().assign(full({}, 2));
    step();
    CHECK_VALUES(weight.grad(), {3, 3});
  }
}

TEST_CASE("a sum of gradients beyond f16 is clipped before it is rounded") {
  const Parameter weight(ones({1}, {DType::f16}));
  for (int n = 0; n < 2; ++n) Tape().backward({weight}, {full({1}, 60'000, {DType::f16})});
  CHECK_VALUES(clip_grad_norm({weight}, 1), {120'000});
  CHECK_VALUES(weight.grad(), {1});
}
