#include "checks.h"

namespace {

constexpr std::int64_t open_size = unknown;

struct Opaque {
  static constexpr LayerInfo info = {.name = "opaque"};
  void infer(Inference& c) const { c.output(c.input().shape().inserted(0, 2), DType::i32); }
  void forward(Forward& c) const { c.copy(c.input(), c.output()); }
};

}  // namespace

TEST_CASE("slice_channel's input follows from one output") {
  const auto solve = [](const Shape& data, const SliceChannelOptions& options,
                        const Shape& output) {
    ShapeSolver solver;
    const Tensor x = solver.placeholder(data);
    const std::vector<Tensor> parts = slice_channel(x, options);
    solver.expect(parts.back(), output);
    CHECK_EQ(solver.shape(parts.front()), output);
    return solver.shape(x);
  };
  CHECK_EQ(solve({open_size, 10}, {.num_outputs = 10, .squeeze_axis = true}, {5}), Shape{5, 10});
  CHECK_EQ(solve({open_size, 15, open_size}, {.num_outputs = 3}, {3, 5, 2}), Shape{3, 15, 2});
  CHECK_EQ(solve({open_size, open_size}, {.num_outputs = 4, .axis = -1}, {7, 3}), Shape{7, 12});
  CHECK_EQ(solve({open_size, open_size}, {.num_outputs = 4}, {0, 0}), Shape{0, 0});
}

TEST_CASE("sizes flow between inputs, and back from outputs") {
  const Linear layer(10, 21);
  ShapeSolver solver;
  const Tensor lhs = solver.placeholder({open_size, 10});
  const Tensor rhs = solver.placeholder({12, open_size});
  prod_sum(lhs, rhs, 1);
  CHECK_EQ(solver.shape(lhs), Shape{12, 10});
  CHECK_EQ(solver.shape(rhs), Shape{12, 10});

  const Tensor x = solver.placeholder({open_size, 10});
  const Tensor y = layer(x);
  solver.expect(y, {5, open_size});
  CHECK_EQ(solver.shape(x), Shape{5, 10});
  CHECK_EQ(solver.shape(y), Shape{5, 21});

  const Tensor a = solver.placeholder({open_size, 10});
  const Tensor b = solver.placeholder({open_size, 5});
  const Tensor joined = concat({a, b}, 1);
  solver.expect(joined, {2, open_size});
  CHECK_EQ(solver.shape(a), Shape{2, 10});
  CHECK_EQ(solver.shape(b), Shape{2, 5});
  CHECK_EQ(solver.shape(joined), Shape{2, 15});
}

TEST_CASE("a whole network is solved without memory for its data") {
  constexpr std::int64_t batch = 1'000'000'000;
  const Conv2d conv(1, 8, 3, {.padding = 1});
  const Linear out(8 * 14 * 14, 10);
  Runtime::current().reset_peak_memory();
  const std::int64_t before = Runtime::current().memory().peak;
  ShapeSolver solver;
  const Tensor images = solver.placeholder({open_size, open_size, 28, 28}, DType::u8);
  const Tensor logits = out(flatten(max_pool2d(relu(conv(images / 255)), {.kernel_size = 2}), 1));
  const Tensor predicted = argmax(logits, {.axis = 1});
  CHECK_EQ(solver.shape(logits), Shape{open_size, 10});
  solver.expect(predicted, {batch});
  CHECK_EQ(solver.shape(images), Shape{batch, 1, 28, 28});
  CHECK(solver.dtype(predicted) == DType::i64);
  CHECK(Runtime::current().memory().peak - before < 1024);
}

TEST_CASE("a contradiction names the layer") {
  ShapeSolver solver;
  const Tensor x = solver.placeholder({open_size, open_size});
  slice_channel(x, {.num_outputs = 3});
  CHECK_REFUSED("prod_sum: ", prod_sum(x, solver.placeholder({open_size}), 0));
  CHECK_REFUSED("slice_channel: 3 does not divide the size 10", solver.expect(x, {open_size, 10}));
}

TEST_CASE("a layer without solve waits for its inputs") {
  Tensor escaped;
  {
    ShapeSolver solver;
    const Tensor x = solver.placeholder({open_size});
    escaped = relu(call(Opaque{}, {x}));
    CHECK_REFUSED("not even the rank", solver.shape(escaped));
    solver.expect(x, {4});
    CHECK_EQ(solver.shape(escaped), Shape{2, 4});
    CHECK(solver.dtype(escaped) == DType::i32);
  }
  CHECK_REFUSED("placeholder", relu(escaped));
}
