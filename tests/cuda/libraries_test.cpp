// The calls that are not formulas.

#include "cuda/beside_cpu.h"

namespace {

struct Factors {
  DType a, b, c;
};

/// Bit `n` of `transposed` makes operand `n` lie by columns.
Tensor product_of(const Shape& batch, std::int64_t size, Factors dtypes, int transposed) {
  const auto matrices = [&](int n, std::int64_t rows, std::int64_t columns, DType dtype) {
    const bool by_columns = (transposed >> n & 1) != 0;
    if (by_columns) std::swap(rows, columns);
    const Tensor roomy = small_numbers(batch.inserted(-1, rows).inserted(-1, columns + 1), dtype);
    const Tensor x = view::slice(roomy, -1, 1, columns);
    return by_columns ? view::transpose(x) : x;
  };
  const Tensor a = matrices(0, 4, size, dtypes.a);
  const Tensor b = matrices(1, size, 4, dtypes.b);
  Tensor c = matrices(2, 4, 4, dtypes.c);
  Runtime::current().backend().matmul(a, b,
                                      {c, transposed % 3 == 0 ? Request::add : Request::write});
  return c;
}

/// Gathers along axis 1, and scatters that back.
Tensor there_and_back(const Shape& shape, std::int64_t indices, DType dtype) {
  Backend& backend = Runtime::current().backend();
  const Tensor x = small_numbers(shape, dtype);
  const Tensor index = random_integers({indices}, 0, shape[1], {DType::i32});
  const Tensor scale = small_numbers({indices}, dtype);
  const Tensor y = empty(shape.with(1, indices), {dtype});
  backend.gather(x, {1, index, Tensor()}, y);
  backend.gather(x, {1, index, scale}, {y, Request::add});
  const Tensor z = empty(shape, {dtype});
  backend.scatter_add(y, {1, index, scale}, z);
  backend.scatter_add(y, {1, index, Tensor()}, {x, Request::add});
  return concat({x, y, z}, 1);
}

}  // namespace

TEST_CASE("products of square matrices") {
  for (int transposed = 0; transposed < 8; ++transposed)
    CHECK_AS_ON_CPU(0, product_of({}, 4, {DType::f32, DType::f32, DType::f32}, transposed));
}

TEST_CASE("products in every layout and mix of dtypes") {
  using enum DType;
  for (const Factors dtypes : {Factors{f32, f32, f32},
                               {f64, f64, f64},
                               {f16, f16, f16},
                               {bf16, bf16, f32},
                               {f16, f32, f16},
                               {bf16, bf16, f16}}) {
    for (int transposed = 0; transposed < 8; ++transposed) {
      INFO(fmt::format("{} {} {}, transposed {}", dtypes.a, dtypes.b, dtypes.c, transposed));
      CHECK_AS_ON_CPU(0, product_of({2, 3}, 7, dtypes, transposed));
      CHECK_AS_ON_CPU(0, product_of({}, 1, dtypes, transposed));
    }
  }
  CHECK_AS_ON_CPU(
      0, matmul(permute(small_numbers({2, 5, 3, 4}), {0, 2, 1, 3}), small_numbers({3, 4, 6})));
}

TEST_CASE("products with one factor for the whole batch") {
  const auto product = [](const Shape& a, const Shape& b) {
    const Tensor left = broadcast_to(small_numbers(a), {3, a[-2], a[-1]});
    const Tensor right = broadcast_to(small_numbers(b), {3, b[-2], b[-1]});
    Tensor c = empty({3, a[-2], b[-1]});
    Runtime::current().backend().matmul(left, right, c);
    return c;
  };
  // The repeated factor is the smallest of the three matrices, and then the largest.
  for (const std::int64_t side : {9, 1}) {
    CHECK_AS_ON_CPU(0, product({4, 5}, {3, 5, side}));
    CHECK_AS_ON_CPU(0, product({3, side, 4}, {4, 5}));
  }
}

TEST_CASE("half products sum in f32") {
  const Tensor row = ones({1, 4096}, {DType::bf16});
  CHECK_VALUES(matmul(row, transpose(row)), {4096});
}

TEST_CASE("TF32 is used only on request") {
  const auto first_of_product = [](const RuntimeOptions& options) {
    Runtime runtime(options);
    const RuntimeScope scope(runtime);
    return numbers(matmul(full({256, 256}, 1 + 0x1p-14), ones({256, 256})))[0];
  };
  CHECK_EQ(first_of_product({.device = tested_device()}), 256 + 0x1p-6);
  CHECK_EQ(first_of_product({.device = tested_device(), .allow_tf32 = true}), 256);
}

TEST_CASE("gather and scatter") {
  for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
    CHECK_AS_ON_CPU(0, there_and_back({3, 5, 8}, 9, dtype));
    CHECK_AS_ON_CPU(0, there_and_back({11, 300, 3}, 1100, dtype));
  }
  // Many short rows go through shared memory.
  CHECK_AS_ON_CPU(0, there_and_back({1203, 12}, 20, DType::f32));
  CHECK_AS_ON_CPU(0, there_and_back({1203, 6}, 10, DType::f64));
  CHECK_AS_ON_CPU(0, there_and_back({21, 2400}, 3000, DType::f32));
}

TEST_CASE("scatter adds in the order of the indices") {
  // Only from left to right is every 1 lost, and nothing left.
  Numbers terms(5000, 1);
  terms.front() = 0x1p30;
  terms.back() = -0x1p30;
  const Tensor total = empty({2});
  Runtime::current().backend().scatter_add(tensor_of(terms),
                                           {0, ones({5000}, {DType::i64}), Tensor()}, total);
  CHECK_VALUES(total, {0, 0});
}

TEST_CASE("transforms of rows that cuFFT cannot take as they lie") {
  const auto round_trip = [] {
    Backend& backend = Runtime::current().backend();
    const Tensor signal = view::reshape(view::slice(normal({31}), 0, 1, 30), {3, 10});
    const Tensor spectrum = empty({3, 2, 6});
    backend.fft(signal, spectrum);
    backend.inverse_fft(spectrum * 2, signal);
    return concat({signal, flatten(spectrum, 1)}, 1);
  };
  CHECK_AS_ON_CPU(1e-5, round_trip());
}

TEST_CASE("unfold and fold agree with their default forms") {
  Backend& backend = Runtime::current().backend();
  const KernelWindow window{{3, 2}, {2, 1}, {1, 2}, {1, 2}};
  for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
    const Tensor image = view::slice(small_numbers({2, 3, 7, 10}, dtype), 3, 8, 5, -2);
    const Tensor got = empty({2, 3, window.places(0, 7), window.places(1, 5), 3, 2}, {dtype});
    const Tensor want = empty(got.shape(), {dtype});
    backend.unfold(image, window, 9, got);
    backend.Backend::unfold(image, window, 9, want);
    CHECK_VALUES(got, numbers(want));

    const Tensor other = image.clone();
    backend.fold(got, window, {image, Request::add});
    backend.Backend::fold(got, window, {other, Request::add});
    CHECK_VALUES(image, numbers(other));
  }
}

TEST_CASE("random numbers have the CPU's bits") {
  const auto draw = [](DType dtype) {
    // The counter's low word overflows on the way.
    Runtime::current().random().seed(0xFEDC'BA98'7654'3210, 0xFFFF'FF00);
    const Tensor first = uniform({1001}, 0, 1, {dtype});
    return concat({first, uniform({2001}, 0, 1, {dtype})});
  };
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16})
    CHECK_AS_ON_CPU(0, draw(dtype));
  CHECK_AS_ON_CPU(0, random_integers({1001}, -5, 1LL << 40));
  CHECK_AS_ON_CPU(2e-6, normal({1001}));
}
