// Seeded random training programs, eager against replayed, and what each pass does to a plan.

#include <algorithm>
#include <random>

#include "checks.h"

namespace {

/// A recurrent model whose cell is a random list of operations on values of [batch, width].
class RandomProgram {
 public:
  explicit RandomProgram(unsigned number, std::int64_t width)
      : choices_(number),
        linear_(width, width),
        norm_(width),
        gain_(normal({width})),
        trace_(zeros({width})) {}

  void visit(Visitor& v) {
    v("linear", linear_);
    v("norm", norm_);
    v("gain", gain_);
    v("trace", trace_);
  }

  Tensor loss(const Tensor& x) const {
    Tensor state = zeros(x.shape().without(0));
    Tensor total = zeros({});
    for (std::int64_t t = 0; t < x.size(0); ++t) {
      std::mt19937 choices = choices_;
      std::vector<Tensor> values = {select(x, 0, t), state, tanh(linear_(state + select(x, 0, t)))};
      for (unsigned n = 2 + choices() % 8; n > 0; --n) {
        const Tensor a = values[values.size() - 1 - choices() % 2];
        const Tensor b = values[choices() % values.size()];
        values.push_back(operation(choices(), a, b));
      }
      state = tanh(values.back() + values[2]);
      if (choices() % 2 == 0) total = total + mean(state);
    }
    return total + mean(state * state);
  }

 private:
  Tensor operation(unsigned choice, const Tensor& a, const Tensor& b) const {
    const std::int64_t width = a.size(1);
    switch (choice % 22) {
      case 0: return a + b;
      case 1: return sigmoid(a * b) * gain_;
      case 2: return tanh(linear_(a));
      case 3: return softmax(a - b);
      case 4: return softmax(a, {.axis = 0}) + mean(b, {.axis = 0});
      case 5: return reshape(transpose(a), a.shape());
      case 6:
        return concat({slice(b, {.axis = 1, .start = 3}), slice(a, {.axis = 1, .end = 3})}, 1);
      case 7: return a * broadcast_to(select(b, 0, 1), a.shape());
      case 8: return dropout(a + b, {.p = 0.3});
      case 9: return norm_(a + b);
      case 10: return lstm_cell(concat({a, b, b, a}, 1), b).hidden;
      case 11: return circular_shift(a, softmax(slice(b, {.axis = 1, .end = 3})));
      case 12: return sum_to_one_norm(exp(tanh(a))) * width;
      case 13: return cast(sin(cast(a, DType::f64)), DType::f32);
      case 14: return lerp(a, b, uniform({a.size(0), 1}));
      case 15: return sum(stack({a, -b, b * b}), {.axis = 0}) / 2;
      case 16: return reshape(softmax(reshape(a + b, {-1, 2})), a.shape());
      case 17:
        return recompute([&](const Tensor& y) { return dropout(linear_(y), {.p = 0.2}); }, a);
      case 18: return a * unsqueeze(cosine_similarity(a + 2, b + 3, {.axis = 1}), 1);
      case 19: return a + shifted_in_place(b);
      case 20: trace_.assign(trace_ / 2 + mean(detach(a), {.axis = 0})); return b + trace_;
      default: return tanh(matmul(a, linear_.weight)) + gain_ * 0.5;
    }
  }

  /// Writes to a tensor through views that overlap.
  static Tensor shifted_in_place(const Tensor& x) {
    const Tensor y = detach(x) * 0.5;
    const Tensor before = tanh(y);
    slice(y, {.start = 1}).assign(slice(y, {.end = -1}));
    select(y, 1, 0).assign(select(y, 1, 2) + 1);
    return y - before;
  }

  std::mt19937 choices_;
  Linear linear_;
  BatchNorm norm_;
  Parameter gain_;
  Tensor trace_;
};

struct Outcome {
  std::vector<Numbers> values;
  std::string plan;
};

/// From this number on, a program's values are too large for the cache.
constexpr unsigned first_large = 1000;

Outcome train_random_program(unsigned number, ReplayMode mode) {
  constexpr std::array<std::array<std::int64_t, 2>, 5> sizes = {
      {{5, 6}, {64, 64}, {9, 190}, {257, 20}, {36, 96}}};
  const auto [batch, width] =
      number < first_large ? sizes[number % sizes.size()] : std::array<std::int64_t, 2>{5500, 24};
  Runtime runtime(
      {.device = tested_device(), .seed = number, .threads = 1 + static_cast<int>(number % 3)});
  const RuntimeScope scope(runtime);
  RandomProgram program(number, width);
  Sgd sgd(program, {.lr = 0.05, .momentum = 0.5});
  auto step = replay(
      [&](const Tensor& x) {
        Tape tape;
        Tensor loss = program.loss(x);
        tape.backward(loss);
        clip_grad_norm(program, 1);
        sgd.step();
        return loss;
      },
      {.mode = mode});

  Outcome outcome;
  for (const std::int64_t length : {9, 2, 9})
    outcome.values.push_back(numbers(step(normal({length, batch, width})) + 1));
  for (const auto& [name, tensor] : state_of(program))
    outcome.values.push_back(numbers(tensor + 1));
  for (const auto& [name, tensor] : state_of(sgd)) outcome.values.push_back(numbers(tensor + 0.01));
  outcome.values.push_back(numbers(uniform({3})));
  outcome.plan = step.describe_last_plan();
  return outcome;
}

/// Returns whether the plan had parts.
bool check_random_program(unsigned number) {
  CAPTURE(number);
  const Outcome eager = train_random_program(number, ReplayMode::off);
  const Outcome replayed = train_random_program(number, ReplayMode::on);
  for (std::size_t n = 0; n < eager.values.size(); ++n)
    CHECK_EQ(difference(replayed.values[n], eager.values[n], 2e-4), "");
  CHECK_EQ(replayed.values.back(), eager.values.back());
  if (number % 4 == 0)
    CHECK(train_random_program(number, ReplayMode::on).values == replayed.values);
  return replayed.plan.find("grain 1") != std::string::npos;
}

std::int64_t lines_with(const std::string& text, const std::string& words) {
  std::int64_t count = 0;
  for (std::size_t at = text.find(words); at != std::string::npos; at = text.find(words, at + 1))
    ++count;
  return count;
}

}  // namespace

TEST_CASE("a small random program trains alike replayed") { check_random_program(0); }

TEST_CASE("random programs train alike replayed, on any number of threads" * heavy) {
  int with_grains = 0;
  const unsigned end =
      tested_device().is_host() ? 90 : 4;  // a device compiles many kernels for each
  for (unsigned number = 1; number < end; ++number)
    with_grains += check_random_program(number) ? 1 : 0;
  if (tested_device().is_host()) CHECK_GT(with_grains, 30);
}

TEST_CASE("random programs on large values train alike replayed" * heavy) {
  const unsigned count = tested_device().is_host() ? 8 : 1;
  for (unsigned number = first_large + 1; number <= first_large + count; ++number)
    check_random_program(number);
}

TEST_CASE("a plan drops dead calls and fuses the rest, and prints a line for each") {
  auto step = replay([](const Tensor& x) {
    static_cast<void>(matmul(x, x));
    return softmax(tanh(x * 2 + 1));
  });
  step(ones({3, 3}));
  CHECK_EQ(step.statistics().planned_calls, 1);
  CHECK_EQ(lines_with(step.describe_last_plan(), "\n"), 2);
  CHECK_EQ(lines_with(step.describe_last_plan(), "over [3, 3] along 1 (given1:f32[3, 3]"), 1);
}

TEST_CASE("a plan gathers a recurrent weight's gradient, in little more memory than eager mode") {
  Runtime runtime({.device = tested_device(), .threads = 1});
  const RuntimeScope scope(runtime);
  const Linear cell(32, 32);
  auto step = replay([&](const Tensor& x) {
    Tape tape;
    Tensor state = x;
    for (int t = 0; t < 200; ++t) state = tanh(cell(state));
    tape.backward(sum(state));
  });
  step(ones({8, 32}));
  const std::string plan = step.describe_last_plan();
  const std::int64_t products = lines_with(plan, "matmul") + lines_with(plan, "fused_linear");
  CHECK_GE(products, 399);
  CHECK_LT(products, 425);
  CHECK_LE(step.statistics().planned_bytes, step.statistics().live_bytes * 6 / 5);
}

TEST_CASE("a plan cuts the statistics of long columns into grains, at any scale" * heavy) {
  if (!tested_device().is_host()) return;
  using Results = std::vector<Tensor>;
  const auto standardized = [](const Tensor& x) {
    const Tensor one = ones({x.size(1)}, {x.dtype()});
    const Tensor running_mean = one * 0;
    const ModeScope training(Mode::training);
    return Results{batch_norm(x, one, one, running_mean, one * 1, {.eps = 0}), running_mean};
  };
  const auto of_reals = [](const Tensor& x) { return Results{mean(x, 0), norm(x, 0)}; };
  const auto of_others = [](const Tensor& x) { return Results{sum(x > 0, 0), max(x, 0)}; };

  for (const auto& [dtype, scale] : {std::pair{DType::f32, 1.0},
                                     {DType::f32, 1e30},
                                     {DType::f32, 1e-25},
                                     {DType::f64, 1e200},
                                     {DType::bf16, 1.0}}) {
    INFO(fmt::format("{} times {}", dtype, scale));
    const Tensor x = normal({9'001, 19}, 100 * scale, scale, {dtype});
    const double tolerance = dtype == DType::f64 ? 1e-12 : dtype == DType::f32 ? 1e-5 : 0x1p-8;
    const auto checked_plan = [&](const auto& statistics) {
      auto step = replay(statistics);
      const Results results = step(x);
      const Results exact = statistics(cast(x, DType::f64));
      for (std::size_t n = 0; n < exact.size(); ++n) {
        const Tensor wanted = cast(exact[n], DType::f64);
        CHECK_LE(max(abs(cast(results[n], DType::f64) - wanted)).item(),
                 tolerance * max(abs(wanted)).item());
      }
      return step.describe_last_plan();
    };
    CHECK_EQ(lines_with(checked_plan(standardized), "grain 1: batch_norm"), 3);
    CHECK_GE(lines_with(checked_plan(of_reals), "grain 1:"), 1);
    checked_plan(of_others);
  }
}

TEST_CASE("a large value that a plan computes twice comes out the same" * heavy) {
  const Tensor a = normal({700, 1});
  const Tensor b = normal({1, 300});
  for (const bool has_sum : {false, true}) {
    auto step = replay([&] {
      const Tensor x = has_sum ? a * b - a : a * b;
      // The product stands between the readers of x, so that they are not joined.
      const Tensor highest = matmul(max(x, {.axis = 1, .keepdims = true}), ones({1, 1}));
      return min(sqrt(highest - x), 1);
    });
    CHECK_EQ(numbers(step()), Numbers(700, 0));
    CHECK_LT(step.statistics().planned_bytes, step.statistics().live_bytes * 3 / 4);
  }
}

TEST_CASE("a plan computes a batch norm's result again, in place of keeping it" * heavy) {
  const Tensor x = permute(normal({16, 24, 24, 16}), {0, 3, 1, 2});
  const Conv2d conv(16, 16, 1);
  const BatchNorm norm(16);
  const auto gradients = [&] {
    Tape tape;
    Tensor y = x;
    for (int n = 0; n < 4; ++n) y = conv(tanh(clamp(norm(conv(y)), {.min = -9, .max = 9})));
    tape.backward(mean(y * x));
    std::vector all = {norm.weight.grad(), conv.weight.grad()};
    for (const Parameter& each : {norm.weight, norm.bias, conv.weight, conv.bias})
      each.clear_grad();
    return all;
  };
  auto step = replay(gradients);
  const std::vector<Tensor> replayed = step();
  const std::vector<Tensor> eager = gradients();
  for (std::size_t n = 0; n < eager.size(); ++n)
    CHECK_EQ(difference(numbers(replayed[n]), numbers(eager[n]), 1e-4), "");
  CHECK_LT(step.statistics().planned_bytes, step.statistics().live_bytes * 17 / 20);
}

TEST_CASE("a plan does not store an outer product that is only summed" * heavy) {
  const Tensor a = normal({1000, 1}, 1, 0.1);
  const Tensor b = normal({1, 300}, 1, 0.1);
  auto step = replay([&] { return sum(a * b); });
  CHECK_CLOSE(step(), 1e-5, numbers(sum(a) * sum(b)));
  CHECK_LT(step.statistics().planned_bytes, 100'000);
}

TEST_CASE("a gradient that sums a value which is computed again is still cut into grains" * heavy) {
  const Tensor a = normal({1000, 1}, 1, 0.1);
  const Tensor b = normal({1, 300}, 1, 0.1);
  auto step = replay([&] {
    Tensor bias = zeros({});
    Tape tape;
    tape.watch(bias);
    tape.backward(std::vector{broadcast_to(bias, {1000, 300})}, {a * b});
    return tape.grad(bias);
  });
  CHECK_CLOSE(step(), 1e-5, numbers(sum(a) * sum(b)));
  CHECK_LT(step.statistics().planned_bytes, 100'000);
  if (tested_device().is_host()) CHECK_GE(lines_with(step.describe_last_plan(), "grain 1:"), 1);
}

TEST_CASE("a plan reads a stored value where its inputs have changed since" * heavy) {
  const auto body = [](const Tensor& a, const Tensor& b) {
    const Tensor row = b * 1;
    const Tensor outer = a * row;
    row.assign(matmul(transpose(a), ones({a.size(0), b.size(1)})));
    return sum(outer * row, 1);
  };
  const Tensor a = normal({600, 1});
  const Tensor b = normal({1, 256});
  CHECK_EQ(difference(numbers(replay(body)(a, b)), numbers(body(a, b)), 1e-4), "");
}

TEST_CASE("a plan does not clear a gradient that many time steps fill") {
  const Tensor x = normal({40, 3, 5});
  const auto body = [&](std::int64_t steps) {
    return grad(
        [&](const Tensor& all) {
          const Tensor inputs = matmul(all, ones({5, 5}));
          Tensor state = zeros({3, 5});
          for (std::int64_t t = 0; t < steps; ++t) state = state / 2 + sin(select(inputs, 0, t));
          return sum(state);
        },
        x);
  };
  for (const std::int64_t steps : {39, 40}) {
    auto step = replay([&] { return body(steps); });
    CHECK_EQ(difference(numbers(step()), numbers(body(steps)), 1e-5), "");
    INFO(step.describe_last_plan());
    CHECK_EQ(lines_with(step.describe_last_plan(), " (0) -> "), steps == 40 ? 0 : 1);
  }
}
