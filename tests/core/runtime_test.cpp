#include <spool/core/backend/allocator.h>

#include <cmath>

#include "checks.h"

namespace {

/// Uses convolution, pooling, random layers, workspace, products and FFTs.
struct Trainee {
  Conv2d conv{1, 16, 3};
  CompactBilinear pool{16, 16, 6};
  Linear out{6, 3};
  void visit(Visitor& v) {
    v("conv", conv);
    v("out", out);
  }

  void step(Optimizer& optimizer) const {
    Tape tape;
    const Tensor maps =
        shift_relu(max_pool2d(conv(normal({32, 1, 16, 16})), {.kernel_size = 2}), {.range = 0.1});
    const Tensor features = transpose(flatten(dropout(maps), 2));
    const Tensor z = tanh(pool(features, features));
    tape.backward(cross_entropy(out(circular_convolution(z, z)), random_integers({32}, 0, 3)));
    clip_grad_norm(optimizer.parameters(), 1);
    optimizer.step();
  }
};

Numbers weights_after_training(const RuntimeOptions& options) {
  Runtime runtime(options);
  const RuntimeScope scope(runtime);
  Trainee model;
  Adam adam(model);
  for (int n = 0; n < 3; ++n) model.step(adam);
  return numbers(model.conv.weight);
}

}  // namespace

TEST_CASE("a steady training loop asks the system for no memory") {
  Runtime runtime({.threads = 2});
  const RuntimeScope scope(runtime);
  Trainee model;
  Adam adam(model);
  for (int n = 0; n < 2; ++n) model.step(adam);
  const MemoryStatistics before = runtime.memory();
  for (int n = 0; n < 5; ++n) model.step(adam);
  CHECK_EQ(runtime.memory().system_allocations, before.system_allocations);
  CHECK_EQ(runtime.memory().in_use, before.in_use);
  runtime.release_cached_memory();
  CHECK_EQ(runtime.memory().reserved, before.in_use);
}

TEST_CASE("the cache stays within a multiple of the peak while sizes keep changing") {
  Runtime runtime;
  const RuntimeScope scope(runtime);
  for (std::int64_t megabytes = 1; megabytes < 500; megabytes += 1 + megabytes / 8)
    empty({megabytes << 20}, {DType::u8});
  CHECK(runtime.memory().reserved <= 4 * runtime.memory().peak + (64 << 20));
}

TEST_CASE("a pool that must keep its memory makes room in the usual cache") {
  Runtime runtime;
  Backend& backend = runtime.backend();
  const std::shared_ptr<detail::Allocator> pool(new detail::Allocator,
                                                [](detail::Allocator* used) { used->close(); });
  pool->trims_instead = &detail::allocator_of(backend);
  pool->take(1024, backend);
  backend.empty({1000}, DType::f32);
  CHECK_REFUSED("out of memory", pool->take(std::int64_t{1} << 50, backend));
  CHECK_EQ(runtime.memory().reserved, runtime.memory().in_use);
  CHECK_EQ(pool->statistics().reserved, 1024);
}

TEST_CASE("the same seed and thread count give the same bits") {
  const Numbers first = weights_after_training({.seed = 5, .threads = 3});
  CHECK(first == weights_after_training({.seed = 5, .threads = 3}));
  CHECK(first != weights_after_training({.seed = 6, .threads = 3}));
  CHECK_REFUSED("from 1 to 1024", Runtime({.threads = -1}));
}

TEST_CASE("timers count each layer's calls in both directions, while they run") {
  Runtime runtime;
  const RuntimeScope scope(runtime);
  relu(ones({2}));
  runtime.timers().start();
  gradient_of([](const Tensor& x) { return tanh(tanh(x)) + tanh(ones({2})); }, ones({2}));
  const LayerTiming& first = runtime.timers().layers().at(0);
  CHECK_EQ(first.layer, "tanh");
  CHECK_EQ(first.forward.calls, 3);
  CHECK_EQ(first.backward.calls, 2);
  CHECK(first.backward.seconds > 0);
}

TEST_CASE("a random number depends on the seed and its position alone") {
  seed(9);
  const Numbers whole = numbers(uniform({100'004}));
  on_every_target([&] {
    Runtime::current().set_threads(3);
    seed(9);
    const Tensor head = uniform({4});
    const Tensor position = Runtime::current().random().state().clone();
    CHECK_VALUES(concat({head, uniform({100'000})}), whole);
    Runtime::current().random().state().assign(position);
    CHECK_VALUES(uniform({1}), {whole[4]});
  });
}

TEST_CASE("distributions have their ranges and moments") {
  seed(3);
  constexpr std::int64_t count = 200'000;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const Tensor u = cast(uniform({count}, 0, 1, {dtype}), DType::f64);
    CHECK(max(u).item() < 1);
    CHECK(max(-u).item() <= 0);
    CHECK_CLOSE(mean(u), 0.006, {0.5});
    const Tensor z = cast(normal({count}, 3, 2, {dtype}), DType::f64);
    CHECK_CLOSE(stack({mean(z), mean(pow(z - 3, 2))}), 0.01, {3, 4});
  }
  const Tensor dice = random_integers({count}, -2, 4);
  CHECK_CLOSE(sum(unsqueeze(dice, 1) == arange(6) - 2, {.axis = 0}), 0.01, Numbers(6, count / 6.0));
  CHECK_REFUSED("must hold from 1", random_integers({1}, 3, 3));
}
