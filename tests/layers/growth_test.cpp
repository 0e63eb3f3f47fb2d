// Work on a part of a large tensor must not cost the whole. Memory shows that without a clock.

#include "checks.h"

namespace {

/// The most memory in use while `work` runs, beyond what was in use before.
std::int64_t peak_during(const std::function<void()>& work) {
  Runtime& runtime = Runtime::current();
  runtime.reset_peak_memory();
  const std::int64_t before = runtime.memory().in_use;
  work();
  return runtime.memory().peak - before;
}

constexpr std::int64_t table_bytes = 4096 * 16 * 4;

}  // namespace

TEST_CASE("loops over rows share one gradient of the whole") {
  const RuntimeScope on_host(Runtime::on(Device()));  // a GPU lists the terms of every position
  const Tensor table = ones({4096, 16});
  const auto positions = [](const Shape& shape, int n) { return full(shape, n, {DType::i64}); };
  const std::vector<std::function<Tensor(const Tensor&, int)>> readers = {
      [](const Tensor& x, int n) { return select(x, 0, n); },
      [&](const Tensor& x, int n) { return embedding(positions({}, n), x); },
      [&](const Tensor& x, int n) { return gather(x, 0, positions({1, 16}, n)); }};
  for (const auto& read : readers) {
    Tensor x = table;
    Tape tape;
    tape.watch(x);
    const Tensor loss = sum(read(x, 0) + read(x, 1) + read(x, 2));
    CHECK(peak_during([&] { tape.backward(loss); }) < 1.5 * table_bytes);
    CHECK_VALUES(sum(tape.grad(x)), {48});
  }
}

TEST_CASE("filling a tensor row by row hands one gradient down the tape") {
  const Parameter weight(ones({16}));
  Tape tape;
  Tensor y = zeros({4096, 16});
  y = slice_scatter(std::move(y), weight, {.end = 1});
  for (int n = 1; n < 5; ++n) {
    const Tensor next = select(y, 0, n - 1) * 2;
    y = slice_scatter(std::move(y), next, {.start = n, .end = n + 1});
  }
  const Tensor loss = sum(y);
  CHECK(peak_during([&] { tape.backward(loss); }) < 1.5 * table_bytes);
  CHECK_VALUES(weight.grad(), Numbers(16, 31));
}

TEST_CASE("a few rows of a strided table are taken without copying it") {
  const RuntimeScope on_host(Runtime::on(Device()));
  const Tensor table = transpose(reshape(arange(4096 * 16, {DType::f32}), {16, 4096}));
  const Tensor index = from_values({7, 7, 9});
  CHECK(peak_during([&] { embedding(index, table); }) < table_bytes / 8);
  CHECK_VALUES(embedding(index, table),
               numbers(embedding(index, reshape(flatten(table), table.shape()))));
  const auto twice = [&](const Tensor& x) { return embedding(index, x) + embedding(index, x); };
  CHECK(gradient_of(twice, table) == gradient_of(twice, zeros(table.shape())));
}

TEST_CASE("average pooling needs no memory for each tap of its kernel") {
  const Tensor image = ones({1, 16, 64, 64});
  const auto pool = [&] { avg_pool2d(image, {.kernel_size = 9, .stride = 1, .padding = 4}); };
  CHECK(peak_during(pool) < 4 * table_bytes);
}
