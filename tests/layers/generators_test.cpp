// The bounds, the memory and the streams of the generators and initializers.

#include <cmath>
#include <numbers>

#include "checks.h"

namespace {

constexpr std::array floating_dtypes = {DType::bf16, DType::f16, DType::f32, DType::f64};

}  // namespace

TEST_CASE("rounding takes no random number out of its bounds") {
  for (const DType dtype : floating_dtypes) {
    INFO(std::string(to_string(dtype)));
    for (const auto& [low, high] : {std::pair{1.0, 2.0}, {100, 101}, {-0.7, -0.69}, {-1e-4, 0}}) {
      const Tensor x = uniform({4000}, low, high, {dtype});
      CHECK(min(x).item() >= low);
      CHECK(max(x).item() < high);
      CHECK(min(x).item() < max(x).item());
    }
    const Tensor z = truncated_normal({4000}, 100, 0.45, {dtype});
    CHECK(min(z).item() >= 99.1);
    CHECK(max(z).item() <= 100.9);
    CHECK(max(random_integers({4000}, 4000, 4096, {dtype})).item() < 4096);
    CHECK_VALUES(uniform({2}, 3, 3, {dtype}), {3, 3});
  }
  CHECK(max(uniform({4000}, 1e6, 1e6 + 1)).item() < 1e6 + 1);
}

TEST_CASE("bounds whose difference overflows") {
  for (const auto& [dtype, bound] : {std::pair{DType::f32, 3e38}, {DType::f64, 1.7e308}}) {
    seed(1);
    const Numbers want = numbers(uniform({50}, -1, 1, {dtype}));
    seed(1);
    CHECK_CLOSE(uniform({50}, -bound, bound, {dtype}) / bound, 1e-6, want);
  }
}

TEST_CASE("bounds beyond the dtype are refused") {
  CHECK_REFUSED("beyond the range of f16", uniform({1}, 0, 1e5, {DType::f16}));
  CHECK_REFUSED("beyond the range of f32", uniform({1}, 0, inf));
  CHECK_REFUSED("beyond the range of u8", random_integers({1}, 0, 257, {DType::u8}));
  CHECK_REFUSED("beyond the range of f32", truncated_normal({1}, nan_value));
  CHECK_EQ(max(random_integers({9000}, 0, 256, {DType::u8})).item(), 255);
}

TEST_CASE("generators and initializers take shapes without elements") {
  for (const Tensor& x : {uniform({0, 3}, 1, 2), normal({3, 0}), random_integers({0}, 0, 2),
                          truncated_normal({0}), kaiming_normal({3, 0}), kaiming_uniform({0, 3}),
                          xavier_uniform({0, 0}), orthogonal({0, 3})})
    CHECK_EQ(x.count(), 0);
}

TEST_CASE("a large draw has the numbers that the stream's layout gives" * heavy) {
  const Shape shape = {300'001};
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto draw = [&] {
      const Tensor u = uniform(shape, 0, 1, {dtype});
      return sqrt(-2 * log1p(-u)) * cos(2 * std::numbers::pi * uniform(shape, 0, 1, {dtype}));
    };
    const auto draw_truncated = [&] {
      Tensor z = draw();
      while (sum(abs(z) > 2).item() > 0) z = where(abs(z) > 2, draw(), z);
      return z;
    };
    seed(5);
    const std::array want = {draw(), draw(), draw_truncated(), uniform({3})};
    seed(5);
    CHECK_CLOSE(normal(shape, 0, 1, {dtype}), 1e-6, numbers(want[0]));
    CHECK_CLOSE(replay([&] { return normal(shape, 0, 1, {dtype}); })(), 1e-6, numbers(want[1]));
    CHECK_CLOSE(truncated_normal(shape, 0, 1, {dtype}), 1e-6, numbers(want[2]));
    CHECK_VALUES(uniform({3}), numbers(want[3]));
  }
}

TEST_CASE("a large draw needs little memory beyond its result" * heavy) {
  const Shape shape = {2048, 1024};
  const std::vector<std::function<Tensor()>> draws = {
      [&] { return Tensor(Embedding(shape[0], shape[1]).weight); },
      [&] { return uniform(shape, -1, 1, {DType::bf16}); },
      [&] { return uniform(shape, -1, 1, f64); }, [&] { return truncated_normal(shape); },
      [&] { return random_integers(shape, 0, 10); }};
  for (const auto& draw : draws) {
    Runtime runtime({.device = tested_device()});
    const RuntimeScope scope(runtime);
    const Tensor x = draw();
    CHECK(runtime.memory().peak < 1.25 * static_cast<double>(x.count() * size_of(x.dtype())));
  }
}
