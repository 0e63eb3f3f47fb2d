// What the layers from MXNet and PaddlePaddle and the sketch promise beyond their rows in the
// table.

#include <cmath>

#include "checks.h"

TEST_CASE("shift_relu draws one shift for each group in training") {
  const Tensor x = normal({3, 2, 5});
  const ModeScope training(Mode::training);
  for (const int group_axes : {1, 2}) {
    const Shape groups = group_axes == 1 ? Shape{3, 1, 1} : Shape{3, 2, 1};
    const auto layer = make_layer("ShiftReLU", {fmt::format("sum_type=sum_v{}", group_axes),
                                                "slope=0.5", "shift=0.25", "range=0.75"});
    seed(4);
    const std::vector<Tensor> outputs = call_all(*layer, {x});
    seed(4);
    const Tensor s =
        mean(abs(x), {Axes::range(group_axes, 3), true}) * (uniform(groups) - 0.5) * 1.5 + 0.25;
    CHECK_EQ(outputs[1].shape(), Shape{groups.count()});
    CHECK_CLOSE(outputs[1], 1e-6, numbers(s));
    CHECK_CLOSE(outputs[0], 1e-6, numbers(where(x > s, x, (x - s) * 0.5 + s)));
  }
}

TEST_CASE("shift_relu draws nothing in test mode or without a range") {
  const Tensor x = normal({2, 3});
  const Numbers before = numbers(Runtime::current().random().state());
  shift_relu(x, {.range = 1});
  const ModeScope training(Mode::training);
  shift_relu(x, {.shift = 1});
  CHECK_VALUES(Runtime::current().random().state(), before);
}

TEST_CASE("shift_relu rounds its shift to the dtype before it uses it") {
  const Tensor x = cast(normal({50, 9}), DType::bf16);
  const ModeScope training(Mode::training);
  const std::vector<Tensor> outputs =
      call_all(*make_layer("shift_relu", {"act_type=act_v2", "range=1"}), {x});
  CHECK_VALUES(outputs[0], numbers(relu(x + unsqueeze(outputs[1], 1))));
  CHECK_VALUES(shift_relu(tensor_of({-0.1}, {1, 1}, DType::bf16),
                          {.act_type = ActType::act_v2, .shift = 0.1}),
               {0});
}

TEST_CASE("dropout keeps the mean") {
  const ModeScope training(Mode::training);
  const Tensor y = dropout(ones({100'000}), {.p = 0.2});
  CHECK_CLOSE(mean(cast(y == 0, DType::f32)), 0.01, {0.2});
  CHECK_VALUES(max(y), {1.25});
  CHECK_VALUES(dropout(ones({2}), {.p = 1}), {0, 0});
}

TEST_CASE("slice_channel gives views, and zeros for the parts that are not used") {
  const Tensor x = ones({1, 6});
  CHECK_EQ(slice_channel(x, {.num_outputs = 3})[0].address(), x.address());
  CHECK_EQ(slice_channel(x, {.num_outputs = 1}).size(), 1);
  CHECK(gradient_of([](const Tensor& data) { return slice_channel(data, {.num_outputs = 3})[1]; },
                    x) == Numbers{0, 0, 1, 1, 0, 0});
}

TEST_CASE("count_sketch takes floating buckets that it can trust") {
  const auto sketch = [](const Numbers& h, DType dtype, std::int64_t buckets) {
    return count_sketch(tensor_of({1, 2}), tensor_of(h, {1, 2}, dtype), tensor_of({1, -1}),
                        {.out_dim = buckets});
  };
  CHECK_VALUES(sketch({2, 2}, DType::bf16, 3), {0, 0, -1});
  CHECK_EQ(sketch({0, 256}, DType::bf16, 257).count(), 257);
  CHECK_REFUSED("cannot hold out_dim - 1 = 257", sketch({0, 1}, DType::bf16, 258));
  CHECK_REFUSED("cannot hold", sketch({0, 1}, DType::f16, 65537));
  for (const double bucket : {nan_value, inf, 0.5})
    CHECK_REFUSED("(element 1)", sketch({0, bucket}, DType::f32, 3));
  CHECK_REFUSED("s must have the dtype f64",
                count_sketch(ones({1}, f64), arange(1), ones({1}), {.out_dim = 1}));
}

TEST_CASE("sum_to_one_norm names the first row that it cannot divide") {
  Runtime runtime({.device = tested_device(), .threads = 3});
  const RuntimeScope scope(runtime);
  const Tensor x = ones({9000, 20});
  for (const int row : {8000, 4321}) select(x, 0, row).assign(tensor_of({-1}));
  CHECK_REFUSED("sum_to_one_norm: the sum of a row must be positive, not -20 (row 4321)",
                sum_to_one_norm(x));
  CHECK_REFUSED("(row 4321)", sum_to_one_norm(transpose(x).clone(), {.axis = 0}));
  CHECK_REFUSED("nan (row 0)", sum_to_one_norm(tensor_of({1, nan_value})));
  // The sum is past f16's largest number.
  CHECK_VALUES(sum_to_one_norm(full({4}, 60000, {DType::f16})), Numbers(4, 0.25));
}

TEST_CASE("circular_shift turns to the right for the kernel (1, 0, 0)") {
  CHECK_VALUES(circular_shift(tensor_of({1, 2, 3, 4, 5}), tensor_of({1, 0, 0})), {5, 1, 2, 3, 4});
}

TEST_CASE("the sketch estimates the squared inner product without bias, within its bound" * heavy) {
  constexpr int trials = 3000;
  constexpr std::int64_t buckets = 32;
  seed(1);
  const Tensor pair = tensor_of({0.6, 0.8, 0, 0, 0.6, 0.8}, {2, 1, 3});
  Numbers errors;
  for (int trial = 0; trial < trials; ++trial) {
    const Tensor y = CompactBilinear(3, 3, buckets)(pair, pair);
    errors.push_back(prod_sum(select(y, 0, 0), select(y, 0, 1), 0).item() - 0.48 * 0.48);
  }
  const double variance = mean(pow(from_values(errors), 2)).item();
  CHECK(variance <= 8.0 / buckets);
  CHECK(std::abs(mean(from_values(errors)).item()) < 4 * std::sqrt(variance / trials));
}
