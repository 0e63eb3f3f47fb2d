// The C++ functions and modules in front of the registered layers.

#include <cmath>

#include "checks.h"

TEST_CASE("numbers and dtypes combine as in PyTorch") {
  const Tensor half = ones({2}, {DType::f16});
  const Tensor whole = arange(3);
  CHECK((half * 2).dtype() == DType::f16);
  CHECK((sum(half) * 2.5).dtype() == DType::f16);
  CHECK((half + ones({}, f64)).dtype() == DType::f16);
  CHECK((half + ones({2}, {DType::bf16})).dtype() == DType::f32);
  CHECK((whole * 2).dtype() == DType::i64);
  CHECK((whole * 0.5).dtype() == DType::f32);
  CHECK_VALUES(whole / 2, {0, 0.5, 1});
  CHECK_VALUES(1 - whole, {1, 0, -1});
  CHECK_VALUES(ones({1}, f64) * 0.1, {0.1});
  CHECK_VALUES(full({1}, 0x1p-10, {DType::f16}) * 0x1p20, {1024});
  CHECK_VALUES(full({}, 0x1p-10, {DType::f16}) * 0x1p20, {1024});
  CHECK_VALUES(full({1}, 0.1, {DType::f16}) == 0.1, {1});
  CHECK_REFUSED("bool has no difference", (whole > 0) - (whole > 1));
  CHECK_REFUSED("bool has no negative", -(whole > 0));
  CHECK_REFUSED("whole numbers for data of i64", clamp(whole, {.min = 0.5}));
  CHECK_VALUES(where(whole > 0, 5, whole), {0, 5, 5});
  CHECK(gradient_of([](const Tensor& x) { return x * full({1}, 3, f64); }, half) == Numbers{3, 3});
}

TEST_CASE("large integers stay exact") {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const Tensor x = from_values({large});
  CHECK_EQ((x + 2).item<std::int64_t>(), large + 2);
  CHECK_EQ(clamp(x, {.min = 0}).item<std::int64_t>(), large);
  CHECK_EQ(max(relu(x)).item<std::int64_t>(), large);
  CHECK_EQ(pow(from_values({4097}), 2).item<std::int64_t>(), 4097 * 4097);
  CHECK_VALUES(pow(from_values({-1, 0, 1}), 101), {-1, 0, 1});
  CHECK_REFUSED("to the power -1", pow(x, -1));
  CHECK_FALSE((x == large - 1).item<bool>());
}

TEST_CASE("shape functions") {
  const Tensor x = reshape(arange(6), {1, 2, 3});
  CHECK_EQ(flatten(x).shape(), Shape{6});
  CHECK_EQ(flatten(zeros({0, 2, 3}), 1).shape(), Shape{0, 6});
  CHECK_EQ(squeeze(x, 0).shape(), Shape{2, 3});
  CHECK_EQ(unsqueeze(x, -1).shape(), Shape{1, 2, 3, 1});
  CHECK_VALUES(transpose(x), {0, 3, 1, 4, 2, 5});
  CHECK_VALUES(concat({x, x}, -1), {0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5});
  CHECK_EQ(stack(split(x, {1, 1}, 1)).shape(), Shape{2, 1, 1, 3});
  CHECK_REFUSED("does not have size 1", squeeze(x, 1));
  CHECK_REFUSED("at most 8 axes", unsqueeze(zeros(Shape::filled(8, 1)), 0));
  CHECK_REFUSED("kernel_size must be", max_pool2d(zeros({1, 1, 2, 2}), {}));
}

TEST_CASE("results keep their input's order in memory") {
  const Tensor y = Conv2d(3, 4, 3)(ones({2, 3, 6, 6}));
  CHECK_EQ(y.strides(), channels_last(y.shape()));
  CHECK_EQ(relu(y).strides(), y.strides());
  CHECK_EQ((ones({4, 1, 1}) * y).strides(), y.strides());
  CHECK_EQ(shift_relu(y).strides(), y.strides());
}

TEST_CASE("modules have PyTorch's names, shapes and bounds") {
  struct Net {
    Embedding token{5, 4};
    LayerNorm norm{4};
    std::vector<Linear> blocks{Linear(4, 100), Linear(100, 2, {.bias = false})};
    Conv2d image{4, 6, {3, 1}, {.groups = 2}};
    void visit(Visitor& v) {
      v("token", token);
      v("norm", norm);
      v("blocks", blocks);
      v("image", image);
    }
  } net;
  std::string listing;
  for (const auto& [name, tensor] : state_of(net))
    listing += fmt::format("{}{} ", name, tensor.shape());
  CHECK_EQ(listing,
           "blocks.0.bias[100] blocks.0.weight[100, 4] blocks.1.weight[2, 100] image.bias[6] "
           "image.weight[6, 2, 3, 1] norm.bias[4] norm.weight[4] token.weight[5, 4] ");
  CHECK_CLOSE(max(abs(net.blocks[0].weight)), 0.02, {0.49});
  CHECK_EQ(net.blocks[1](net.blocks[0](net.norm(net.token(from_values({1, 4}))))).shape(),
           Shape{2, 2});
  CHECK_REFUSED("groups do not divide", Conv2d(3, 4, 3, {.groups = 2}));
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
TEST_CASE("two bare integers after a reduction's tensor are an axis and keepdims") {
  const Tensor x = ones({2, 3, 4});
  CHECK_EQ(sum(x, {0, 1}).shape(), Shape{1, 3, 4});
  CHECK_EQ(max(x, {1, 0}).shape(), Shape{2, 4});
  CHECK_EQ(var(x, {2, 1, 0}).shape(), Shape{2, 3, 1});
  CHECK_REFUSED("write {.axis = {..., 2}}", sum(x, {0, 2}));
}
#pragma GCC diagnostic pop
