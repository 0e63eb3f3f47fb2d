// The order of work: between the host and a stream, and between streams.

#include <sys/syscall.h>
#include <unistd.h>

#include <numeric>
#include <thread>

#include "cuda/beside_cpu.h"

TEST_CASE("values go to the device and come back") {
  CHECK_VALUES(tensor_of({1, 2, 3}), {1, 2, 3});
  // More than one piece of pinned memory, and overwritten as soon as the call returns.
  std::vector<int> values(1'300'001);
  std::iota(values.begin(), values.end(), 0);
  const std::vector<int> sent = values;
  const Tensor first = from_values(values);
  std::ranges::fill(values, 7);
  const Tensor second = from_values(values);
  CHECK(first.to_vector<int>() == sent);
  CHECK(second.to(Device()).to(tested_device()).to_vector<int>() == values);
}

TEST_CASE("more uploads than the pinned memory holds") {
  std::vector<Tensor> uploaded;
  uploaded.reserve(80);
  for (int n = 0; n < 80; ++n) uploaded.push_back(from_values(std::vector<int>(400'000, n)));
  for (int n = 0; n < 80; ++n) CHECK_EQ(select(uploaded[n], 0, 399'999).item<int>(), n);
}

TEST_CASE("runtimes may use each other's tensors") {
  Runtime other({.device = tested_device()});
  Tensor x = full({300}, 2);
  Tensor y;
  {
    const RuntimeScope scope(other);
    CHECK_VALUES(x + 1, Numbers(300, 3));
    y = x * 3;
  }
  x = {};
  const Tensor in_its_place = full({300}, 5);
  CHECK_VALUES(in_its_place, Numbers(300, 5));
  CHECK_VALUES(y, Numbers(300, 6));
}

TEST_CASE("tensors outlive their thread, and threads share weights") {
  const Tensor weight = full({64}, 2);
  std::array<Tensor, 3> results;
  {
    std::vector<std::thread> threads;
    threads.reserve(results.size());
    for (int n = 0; n < 3; ++n) threads.emplace_back([&, n] { results[n] = sum(weight * n); });
    for (std::thread& thread : threads) thread.join();
  }
  CHECK_VALUES(stack({results[0], results[1], results[2]}), {0, 128, 256});
}

TEST_SUITE("simulated") {
  TEST_CASE("a second device") {
    const Tensor first = ones({2, 2});
    const Tensor second = first.to("cuda:1");
    const Tensor product = matmul(second, second);
    CHECK_VALUES(matmul(first, first) + product.to("cuda"), {4, 4, 4, 4});
    CHECK_VALUES(circular_convolution(product, second), {4, 4, 4, 4});
  }

  TEST_CASE("memory starts as garbage, and the host cannot read it") {
    Runtime runtime({.device = tested_device()});
    const Tensor fresh = runtime.backend().empty({2}, DType::f32);
    CHECK_VALUES(fresh, {nan_value, nan_value});
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    CHECK(syscall(SYS_write, ends[1], fresh.address(), 4) == -1);
    CHECK(errno == EFAULT);
    for (const int end : ends) close(end);
  }
}
