// `borrow` and DLPack. tests/interop/test_dlpack.py tries the latter against NumPy.

#include <dlpack/dlpack.h>

#include "checks.h"
#include "core/folder.h"

namespace {

TEST_CASE("const memory can be borrowed, and nothing writes to it") {
  const std::vector<float> values = {-1, 2, 3, 4};
  const Tensor x = borrow(std::span(values), {2, 2});
  CHECK_EQ(x.address(), values.data());
  CHECK_VALUES(relu(borrow(std::span(values), {4})), {0, 2, 3, 4});
  CHECK_REFUSED("read-only", x[0].assign(zeros({2})));
  CHECK_REFUSED("read-only", index_assign(x, 0, from_values({0}), zeros({1, 2})));
  CHECK_REFUSED("read-only", to_dlpack(x));
  const Folder folder;
  save(folder.file, TensorMap{{"x", zeros({2, 2})}});
  CHECK_REFUSED("read-only", load(folder.file, TensorMap{{"x", x}}));

  auto clear = replay([](const Tensor& y) { y.assign(y * 0); });
  for (int n = 0; n < 3; ++n) clear(ones({2, 2}));
  CHECK_REFUSED("read-only", clear(x));
  CHECK_VALUES(x, {-1, 2, 3, 4});
}

TEST_CASE("a loan has any strides that stay within its memory") {
  std::vector<double> values = {0, 1, 2, 3, 4, 5, 6};
  const auto with = [&](const Shape& shape, const Strides& strides) {
    return borrow(std::span(values), shape, {.strides = strides});
  };
  CHECK_VALUES(with({2, 3}, {1, 2}), {0, 2, 4, 1, 3, 5});
  CHECK_VALUES(with({2, 3}, {-4, 1}) + 0, {4, 5, 6, 0, 1, 2});
  CHECK_VALUES(matmul(with({2, 2}, {1, 1}), with({2, 1}, {0, 9}) + 1), {1, 3});
  CHECK_REFUSED("read-only", with({2, 2}, {1, 1}).assign(zeros({})));
  with({2}, {-6}).assign(from_values({10, 20}));
  CHECK(values == Numbers{20, 1, 2, 3, 4, 5, 10});
  CHECK_EQ(with({0, 9}, {9, 1}).count(), 0);

  CHECK_REFUSED("reaches over 8 values, but there are 7", with({2, 3}, {5, 1}));
  CHECK_REFUSED("do not fit the shape", with({2, 3}, {1}));
  CHECK_REFUSED("too large", with({3}, {std::numeric_limits<std::int64_t>::min()}));
}

TEST_CASE("half types are borrowed with their dtype") {
  const std::vector<std::uint16_t> bits = {0x3C00, 0xC000};
  CHECK_VALUES(borrow(std::span(bits), {2}, {.dtype = DType::f16}), {1, -2});
  const auto bytes = std::as_bytes(std::span(bits));
  CHECK_VALUES(borrow(bytes, {2}, {.dtype = DType::bf16}), {0x1p-7, -2});
  CHECK_REFUSED("give their dtype", borrow(std::span(bits), {2}));
  CHECK_REFUSED("are not f32", borrow(std::span(bits), {1}, {.dtype = DType::f32}));
  CHECK_REFUSED("multiple of 2", borrow(bytes.subspan(1, 2), {1}, {.dtype = DType::f16}));
  CHECK_REFUSED("no whole number", borrow(bytes.first(3), {1}, {.dtype = DType::f16}));
  std::array<float, 1> number = {1};
  CHECK_REFUSED("are not i32", borrow(std::span<float>(number), {1}, {.dtype = DType::i32}));
}

TEST_CASE("a loan keeps its owner until the last view, or a plan that needs it, is done") {
  std::weak_ptr<std::vector<float>> watched;
  const auto make = [&] {
    const auto values = std::make_shared<std::vector<float>>(4, 2.0F);
    watched = values;
    return borrow(std::span(*values), {4}, {.owner = values});
  };
  Tensor part = make()[{{1, 3}}];
  CHECK_VALUES(part, {2, 2});
  CHECK_FALSE(watched.expired());
  part = {};
  CHECK(watched.expired());

  auto total = replay([&] { return sum(make()); });
  for (int n = 0; n < 3; ++n) CHECK_VALUES(total(), {8});
}

TEST_CASE("a DLPack array is given back once, after its last use") {
  std::array<std::int32_t, 7> values = {9, 0, 1, 2, 3, 4, 5};
  std::array<std::int64_t, 2> shape = {2, 3};
  int deletions = 0;
  DLManagedTensor array = {
      {values.data(), {kDLCPU, 0}, 2, {kDLInt, 32, 1}, shape.data(), nullptr, 4},
      &deletions,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  Tensor row = from_dlpack(&array)[1];
  CHECK_VALUES(row, {3, 4, 5});
  CHECK_EQ(deletions, 0);
  row = {};
  CHECK_EQ(deletions, 1);

  array.dl_tensor.dtype.bits = 16;
  CHECK_REFUSED("no dtype for DLPack's code 0 with 16 bits", from_dlpack(&array));
  array.dl_tensor.device.device_type = kDLCUDA;
  CHECK_REFUSED("only host memory", from_dlpack(&array));
  CHECK_REFUSED("null", from_dlpack(nullptr));
  CHECK_EQ(deletions, 1);
}

TEST_CASE("a tensor that comes back from DLPack is still the same to a tape") {
  Tensor x = ones({2, 3}, {DType::bf16});
  DLManagedTensor* array = to_dlpack(transpose(x));
  CHECK_EQ(array->dl_tensor.dtype.code, kDLBfloat);
  const Tensor back = from_dlpack(array);
  CHECK_EQ(back.strides(), Strides{1, 3});
  Tape tape;
  tape.watch(x);
  const Tensor loss = sum(x * x);
  back.assign(zeros({}));
  CHECK_REFUSED("overwritten", tape.backward(loss));
}

TEST_CASE("a tensor that comes back from DLPack as another view is that view") {
  DLManagedTensor* array = to_dlpack(arange(6));
  array->dl_tensor.shape[0] = 3;
  array->dl_tensor.byte_offset = 16;
  CHECK_VALUES(from_dlpack(array), {2, 3, 4});
}

}  // namespace
