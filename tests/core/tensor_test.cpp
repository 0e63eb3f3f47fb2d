#include <random>
#include <thread>

#include "checks.h"

TEST_CASE("tensors come from and go to the caller's memory") {
  std::vector<float> mine = {1, 2, 3, 4, 5, 6};
  const Tensor copied = from_values(mine, {2, 3});
  const Tensor borrowed = borrow(std::span(mine), {2, 3});
  mine[0] = -1;
  CHECK_VALUES(copied, {1, 2, 3, 4, 5, 6});
  CHECK_VALUES(relu(borrow(std::span(mine), {6})), {0, 2, 3, 4, 5, 6});
  CHECK_EQ(mine[0], -1);
  borrowed.assign(from_values({7, 8, 9}));
  CHECK(mine == std::vector<float>{7, 8, 9, 7, 8, 9});

  std::array<std::int32_t, 6> out{};
  transpose(copied).copy_to(std::span(out));
  CHECK(out == std::array{1, 4, 2, 5, 3, 6});
  CHECK((copied > 5).to_vector<bool>() == std::vector{false, false, false, false, false, true});
  CHECK_REFUSED("6 values do not fill the shape [4]", from_values(mine, {4}));
  CHECK_REFUSED("1 element(s), got [2, 3]", copied.item());
}

TEST_CASE("assign reads an overlapping source first") {
  const Tensor x = reshape(arange(4), {2, 2});
  x.assign(transpose(x));
  CHECK_VALUES(x, {0, 2, 1, 3});
  CHECK_REFUSED("broadcast view", broadcast_to(x, {2, 2, 2}).assign(x));
  CHECK_REFUSED("do not broadcast", x.assign(arange(3)));
}

TEST_CASE("tensors print through fmt") {
  CHECK_EQ(fmt::format("{}", tensor_of({1.5, -2, inf, 0}, {2, 2})),
           "[[1.5, -2],\n [inf, 0]] f32[2, 2]");
  CHECK_EQ(fmt::format("{}", Parameter(ones({1}))), "[1] f32[1]");
  CHECK_EQ(fmt::format("{}", arange(2000)), "[0, 1, 2, ..., 1997, 1998, 1999] i64[2000]");
  CHECK_EQ(fmt::format("{} {} {}", ones({}) > 0, zeros({0, 3}), Tensor()),
           "true bool[] [] f32[0, 3] undefined");
}

TEST_CASE("impossible tensors are refused") {
  CHECK_REFUSED("negative", zeros({2, -3}));
  CHECK_REFUSED("too large", zeros({1LL << 40, 1LL << 40}));
  CHECK_REFUSED("too large", zeros({0, 1LL << 40, 1LL << 40}));
  CHECK_REFUSED("out of memory on cpu", empty({1LL << 50}));
  CHECK_REFUSED("this build has: cpu", zeros({1}, {.device = "abacus"}));
  CHECK_REFUSED("not a device", Device("cpu:x"));
  CHECK_REFUSED("undefined", Tensor().clone());
}

TEST_CASE("reshape keeps row-major order for any strides, as a view where it can") {
  std::mt19937 choose(1);
  int views = 0;
  for (int trial = 0; trial < 500; ++trial) {
    Tensor x = reshape(arange(144), {2, 3, 4, 6});
    x = transpose(x, static_cast<int>(choose() % 4), static_cast<int>(choose() % 4));
    x = slice(x,
              {.axis = static_cast<int>(choose() % 4), .step = 1 + static_cast<int>(choose() % 2)});
    Shape shape;
    std::int64_t left = x.count();
    for (int axis = 0; axis < 4; ++axis) {
      const auto size = static_cast<std::int64_t>(1 + choose() % 6);
      if (left % size == 0) shape.push_back(size);
      left = x.count() / shape.count();
    }
    shape.push_back(left);
    const Tensor y = reshape(x, shape);
    CHECK_VALUES(y, numbers(x));
    views += static_cast<int>(y.address() == x.address() && !x.is_contiguous());
  }
  CHECK(views > 20);
}

TEST_CASE("storage outlives its runtime and its thread, and is freed anywhere") {
  Tensor survivor;
  std::thread([&] { survivor = arange(3) * 2; }).join();
  CHECK_VALUES(survivor, {0, 2, 4});

  const std::int64_t before = Runtime::current().memory().in_use;
  std::thread([doomed = ones({1000})]() mutable { doomed = Tensor(); }).join();
  CHECK_EQ(Runtime::current().memory().in_use, before);
}
