// Plans as graphs.

#include <dlfcn.h>

#include "cuda/beside_cpu.h"

namespace {

/// The losses of steps with these batch sizes, and then the first weights.
Tensor lessons(
    ReplayMode mode, const std::vector<std::int64_t>& sizes,
    const std::function<void()>& between = [] {}) {
  Pupil pupil;
  Sgd sgd(pupil, {.lr = 0.1, .momentum = 0.5});
  auto step = replay(
      [&](const Tensor& x, const Tensor& label) {
        Tape tape;
        const Tensor loss = pupil.loss(x, label);
        tape.backward(loss);
        sgd.step();
        return reshape(loss, {1});
      },
      {.mode = mode});
  std::vector<Tensor> results;
  for (const std::int64_t size : sizes) {
    const Tensor x = uniform({size, 1, 4, 4});
    results.push_back(step(x, random_integers({size}, 0, 3)));
    between();
  }
  results.push_back(flatten(pupil.conv.weight));
  return concat(results);
}

}  // namespace

// The larger batch moves the block that both plans use.
TEST_CASE("graphs compute what eager steps do on the CPU") {
  const std::vector<std::int64_t> sizes = {2, 2, 2, 8, 2, 8, 2};
  CHECK_EQ(difference(result_on(tested_device(), [&] { return lessons(ReplayMode::on, sizes); }),
                      result_on(Device(), [&] { return lessons(ReplayMode::off, sizes); }), 1e-4),
           "");
}

TEST_CASE("a graph keeps its temporaries and its FFT plans") {
  std::vector<Tensor> bystanders;
  const auto disturb = [&] {
    for (std::int64_t count = 16; count <= 2048; count += count / 4)
      bystanders.push_back(zeros({count}));
    Runtime::current().release_cached_memory();
    Backend& backend = Runtime::current().backend();
    for (std::int64_t rows = 9; rows < 80; ++rows)
      backend.fft(ones({rows, 2}), empty({rows, 2, 2}));
  };
  const Numbers disturbed =
      result_on(tested_device(), [&] { return lessons(ReplayMode::on, {2, 2, 2}, disturb); });
  CHECK_EQ(
      difference(disturbed,
                 result_on(tested_device(), [] { return lessons(ReplayMode::on, {2, 2, 2}); }), 0),
      "");
  for (const Tensor& bystander : bystanders) CHECK_VALUES(bystander, Numbers(bystander.count()));
}

TEST_CASE("a graph writes to its arguments, and reads tensors of other runtimes") {
  Runtime other({.device = tested_device()});
  const auto from_other = [&](double value) {
    const RuntimeScope scope(other);
    return full({2, 3}, value);
  };
  const Tensor factor = from_other(1);
  auto scale = replay([&](const Tensor& x) { x.assign(x * select(factor, 1, 0)); });
  for (int step = 2; step < 5; ++step) {
    {
      const RuntimeScope scope(other);
      factor.assign(full({}, step));
    }
    const Tensor x = from_other(3);
    scale(select(x, 1, 1));
    CHECK_VALUES(x, {3, 3.0 * step, 3, 3, 3.0 * step, 3});
  }
}

TEST_CASE("a fault in a graph is thrown as it first was, and stops the optimizer in later runs") {
  const Parameter weight(tensor_of({1, 2}));
  Sgd sgd({weight}, {.lr = 9});
  auto step = replay([&](const Tensor& scale) {
    sgd.step();
    Tape tape;
    tape.backward(select(sum_to_one_norm(weight * scale), 0, 0));
  });
  const auto synchronize = [] { Runtime::current().backend().synchronize(); };
  sgd.set_lr(0);
  for (int n = 0; n < 3; ++n) step(ones({}));
  step(full({}, -1));
  sgd.set_lr(9);
  for (const double scale : {-2.7, 1.0}) step(full({}, scale));
  CHECK_EQ(error_of(synchronize),
           "sum_to_one_norm: the sum of a row must be positive, not -3 (row 0)");
  CHECK_VALUES(weight, {1, 2});
  step(ones({}));
  CHECK_CLOSE(weight, 1e-6, {-1, 3});
}

TEST_CASE("an eager fault stops an update in a graph") {
  const Parameter weight(tensor_of({1, 2}));
  Sgd sgd({weight}, {.lr = 1});
  auto step = replay([&] {
    Tape tape;
    tape.backward(sum(weight));
    sgd.step();
  });
  step();
  sum_to_one_norm(zeros({1}));
  step();
  CHECK_REFUSED("must be positive", Runtime::current().backend().synchronize());
  CHECK_VALUES(weight, {0, 1});
}

TEST_CASE("a replayed step is one launch and a copy for each tensor that moves" *
          doctest::test_suite("simulated")) {
  void* device = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
  const auto submissions = reinterpret_cast<long (*)()>(dlsym(device, "simulated_submissions"));
  const auto waits = reinterpret_cast<long (*)()>(dlsym(device, "simulated_waits"));
  const Linear layer(3, 3);
  auto deep = replay([&](Tensor x) {
    for (int n = 0; n < 20; ++n) x = tanh(layer(x));
    return x;
  });
  const Tensor x = ones({2, 3});
  const Numbers first = numbers(deep(x));
  deep(x);
  const long before = submissions(), waits_before = waits();
  const Tensor again = deep(x);
  CHECK_EQ(submissions() - before, 3);
  CHECK_EQ(waits(), waits_before);
  CHECK_VALUES(again, first);
}
