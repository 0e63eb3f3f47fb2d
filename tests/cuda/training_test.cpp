#include <dlfcn.h>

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

TEST_CASE("a training step neither waits nor allocates" * doctest::test_suite("simulated")) {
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
