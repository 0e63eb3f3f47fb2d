// The CPU flushes denormals in arithmetic, and nowhere else.

#include <cfenv>
#include <cmath>

#include "checks.h"

namespace {

constexpr double denormal = 0x1p-130;

/// Whether this thread's own arithmetic has denormals.
bool computes_denormals() {
  const volatile float least_normal = 0x1p-126F;
  const volatile float quarter = least_normal / 4;
  return quarter * 4 == least_normal;
}

Tensor filled_from_host(const Shape& shape, double value) {
  return from_values(std::vector(shape.count(), static_cast<float>(value)), shape);
}

}  // namespace

TEST_CASE("results of arithmetic are flushed on every thread, and the caller's mode stays") {
  Runtime runtime({.device = Device(), .threads = 3});
  const RuntimeScope scope(runtime);
  const Tensor small = full({4, 16, 32, 32}, 0x1p-72);
  const Tensor kernel = full({16, 16, 3, 3}, 0x1p-72);
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [](const Tensor& x) { return x * x; },
      [](const Tensor& x) { return exp(x - 95); },
      [](const Tensor& x) { return matmul(x, x); },
      [&](const Tensor& x) { return conv2d(x, kernel, {}); },
      [](const Tensor& x) { return attention(x, x, x * 0x1p-52, {.causal = false}); },
      [](const Tensor& x) {
        return count_sketch(x, arange(32), full({32}, 0x1p-72), {.out_dim = 32});
      }};
  for (const auto& function : functions) {
    INFO("function ", &function - functions.data());
    CHECK_VALUES(max(abs(function(small))), {0});
    CHECK_VALUES(max(abs(replay(function)(small))), {0});
    CHECK(computes_denormals());
  }
  CHECK_REFUSED("must be positive", sum_to_one_norm(-small));
  CHECK_REFUSED("must be positive",
                replay([](const Tensor& x) { return sum_to_one_norm(x); })(-small));
  CHECK(computes_denormals());

  std::fesetround(FE_UPWARD);
  matmul(small, small * small);
  CHECK_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST_CASE("copies, casts and selections keep denormals") {
  on_every_target([] {
    const Tensor x = filled_from_host({2, 19}, denormal);
    const Numbers same(38, denormal);
    for (const Tensor& y :
         {x.clone(), full({38}, denormal), transpose(x).clone(), concat({x, empty({0, 19})}),
          index_select(x, 0, arange(2)), sort(x).values, relu(x), abs(-x), maximum(x, 0),
          where(x > 0, x, 0), cast(x, DType::f64), cast(x, DType::bf16),
          cast(cast(x, DType::f64), DType::f32), cast(cast(x, DType::f64), DType::bf16)})
      CHECK_VALUES(y, same);
    CHECK_VALUES(cast(x, DType::boolean), Numbers(38, 1));
    CHECK_VALUES(full({2}, 0x1p-1030, f64).clone(), Numbers(2, 0x1p-1030));
  });
}

TEST_CASE("a plan that fuses a copy or a cast with arithmetic keeps its denormals") {
  const Tensor single = filled_from_host({19}, denormal);
  for (const Tensor& input : {single, cast(single, DType::f64), cast(single, DType::bf16)}) {
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::boolean}) {
      INFO(fmt::format("{} to {}", input.dtype(), dtype));
      const std::vector<Tensor> results = replay([&](const Tensor& x) {
        const Tensor converted = cast(x, dtype).clone();
        const Tensor filled = full({19}, denormal, {dtype});
        return std::vector{converted, filled, x * 3 + converted + filled};
      })(input);
      for (const int n : {0, 1})
        CHECK_VALUES(results[n], Numbers(19, dtype == DType::boolean ? 1 : denormal));
    }
  }
}
