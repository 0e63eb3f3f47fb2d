// The order of work: between the host and a stream, and between streams.

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <numeric>
#include <thread>

#include "core/folder.h"
#include "cuda/beside_cpu.h"

namespace {

struct Student : Pupil {
  void learn(Optimizer& optimizer) const {
    Tape tape;
    tape.backward(loss(uniform({4, 1, 4, 4}), from_values({0, 2, 1, 2})));
    clip_grad_value(optimizer.parameters(), 1);
    clip_grad_norm(optimizer.parameters(), 1);
    optimizer.step();
  }
};

struct Schooling {
  Student student;
  Adam adam{student, {.lr = 0.01}};
  void visit(Visitor& v) {
    v("student", student);
    v("adam", adam);
  }
};

template <class Rule, class Options>
Tensor weights_taught_by(const Options& options) {
  Student student;
  Rule optimizer(student, options);
  for (int step = 0; step < 3; ++step) student.learn(optimizer);
  return student.conv.weight;
}

}  // namespace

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
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (int n = 0; n < 3; ++n) threads.emplace_back([&, n] { results[n] = sum(weight * n); });
  }
  CHECK_VALUES(stack({results[0], results[1], results[2]}), {0, 128, 256});
}

TEST_CASE("each optimizer trains as on the CPU") {
  CHECK_AS_ON_CPU(1e-4, weights_taught_by<Sgd>(SgdOptions{.lr = 0.1}));
  CHECK_AS_ON_CPU(1e-4, weights_taught_by<Sgd>(SgdOptions{.lr = 0.1, .momentum = 0.9}));
  CHECK_AS_ON_CPU(1e-4, weights_taught_by<Rmsprop>(RmspropOptions{.lr = 0.01}));
  CHECK_AS_ON_CPU(1e-4, weights_taught_by<Adam>(AdamOptions{.lr = 0.01}));
}

TEST_CASE("a checkpoint moves between devices") {
  const Folder folder;
  const auto two_steps_on = [&](const Device& device, const std::string& from,
                                const std::string& to) {
    return result_on(device, [&]() -> Tensor {
      Schooling run;
      if (!from.empty()) load_checkpoint(folder.root / from, run);
      for (int step = 0; step < 2; ++step) run.student.learn(run.adam);
      save_checkpoint(folder.root / to, run);
      return run.student.conv.weight;
    });
  };
  two_steps_on(Device(), "", "cpu");
  two_steps_on(tested_device(), "", "device");
  const Numbers want = two_steps_on(Device(), "cpu", "end");
  CHECK_EQ(difference(two_steps_on(tested_device(), "cpu", "end"), want, 1e-4), "");
  CHECK_EQ(difference(two_steps_on(Device(), "device", "end"), want, 1e-4), "");
}

TEST_SUITE("simulated") {
  TEST_CASE("a training step neither waits nor allocates") {
    const auto waits = reinterpret_cast<long (*)()>(
        dlsym(dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD), "simulated_waits"));
    REQUIRE(static_cast<bool>(waits));
    Schooling run;
    const long before = waits();
    for (int step = 0; step < 2; ++step) run.student.learn(run.adam);
    const std::int64_t allocations = Runtime::current().memory().system_allocations;
    for (int step = 0; step < 2; ++step) run.student.learn(run.adam);
    CHECK_EQ(Runtime::current().memory().system_allocations, allocations);
    CHECK_EQ(waits(), before);
    numbers(run.student.out.bias);
    CHECK_EQ(waits(), before + 1);
  }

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
