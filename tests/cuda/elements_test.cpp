// How kernels move and round elements.

#include <bit>
#include <cmath>

#include "cuda/beside_cpu.h"

TEST_CASE("a transposing copy takes whole tiles and parts of them") {
  const std::vector<Shape> shapes = {{1, 96, 128}, {2, 67, 301}, {3, 1100, 3}, {2, 3, 1100}};
  const std::vector<std::pair<DType, DType>> dtypes = {{DType::f32, DType::f32},
                                                       {DType::bf16, DType::bf16},
                                                       {DType::f32, DType::bf16},
                                                       {DType::f64, DType::f64},
                                                       {DType::u8, DType::u8}};
  for (const Shape& shape : shapes) {
    for (const auto& pair : dtypes) {
      INFO(to_string(shape), " ", fmt::format("{} to {}", pair.first, pair.second));
      // The target is part of a larger tensor, whose rest must stay.
      const auto copy_transposed = [&] {
        const Tensor source = transpose(random_integers(shape, 1, 200, {pair.first}), 1, 2);
        Tensor target = zeros({shape[0], shape[2] + 40, shape[1]}, {pair.second});
        copy(Runtime::current().backend(), source, view::slice(target, 1, 0, shape[2]));
        return target;
      };
      CHECK_AS_ON_CPU(0, copy_transposed());
    }
  }
}

TEST_CASE("any formula takes tiles where its operands lie along different axes") {
  const auto mixed = [] {
    const Tensor image = small_numbers({2, 72, 5, 9});
    const Tensor sum = permute(small_numbers({2, 5, 9, 72}), {0, 3, 1, 2});
    copy(Runtime::current().backend(), image, {sum, Request::add});
    return sum * image + small_numbers({72, 1, 1});
  };
  CHECK_AS_ON_CPU(0, mixed());
}

TEST_CASE("bf16 is rounded to the nearest, and ties to even") {
  std::vector<float> values;
  // Around 1, among the denormals, and at the overflow.
  for (const std::uint32_t high :
       {0x3F80, 0x3F81, 0xBF82, 0xBF83, 0x0000, 0x0001, 0x7F7E, 0x7F7F}) {
    for (const std::uint32_t low : {0x0000, 0x7FFF, 0x8000, 0x8001, 0xFFFF})
      values.push_back(std::bit_cast<float>(high << 16 | low));
  }
  for (const std::uint32_t special : {0x7F800000U, 0x7F800001U, 0xFFFFFFFFU})
    values.push_back(std::bit_cast<float>(special));
  const Numbers got = numbers(cast(from_values(values), DType::bf16));
  for (std::size_t n = 0; n < values.size(); ++n) {
    INFO("element ", n);
    const auto bits = std::bit_cast<std::uint32_t>(values[n]);
    const bool goes_up = bits % 0x10000 > 0x8000 || bits % 0x20000 == 0x18000;
    const double want = std::bit_cast<float>((bits / 0x10000 + (goes_up ? 1 : 0)) * 0x10000);
    CHECK((std::isnan(values[n]) ? std::isnan(got[n]) : got[n] == want));
  }
}

TEST_CASE("the kernels of max pooling do what its default form does") {
  Backend& backend = Runtime::current().backend();
  const std::vector<KernelWindow> windows = {
      {2, 2}, {3, 2, 1}, {{2, 3}, {3, 1}, {1, 0}, {2, 2}}, {{1, 2}, 1, {0, 1}, {1, 7}}};
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::f64}) {
    for (const std::int64_t channels : {10, 16}) {
      // Few values give many ties.
      const Tensor picks = random_integers({2, 7, 6, channels}, 0, 12);
      const Tensor special = where(picks == 0, nan_value, where(picks < 5, -inf, 0.0));
      const Tensor x = permute(cast(special + small_numbers(picks.shape()), dtype), {0, 3, 1, 2});
      for (const KernelWindow& window : windows) {
        INFO(fmt::format("{}, {} channels, kernel {}", dtype, channels, window.kernel.height));
        const Shape shape = {2, channels, window.places(0, 7), window.places(1, 6)};
        const auto pooled = [&](DType type) {
          return backend.empty(shape, channels_last(shape), type);
        };
        const std::array y = {pooled(dtype), pooled(dtype)};
        const std::array choice = {pooled(DType::i32), pooled(DType::i32)};
        backend.max_pool(x, window, y[0], choice[0]);
        backend.Backend::max_pool(x, window, y[1], choice[1]);
        CHECK_VALUES(y[0], numbers(y[1]));
        CHECK_VALUES(choice[0], numbers(choice[1]));

        const Tensor dy = small_numbers(shape, dtype);
        for (const Tensor& old : {small_numbers(x.shape(), dtype),
                                  permute(small_numbers(picks.shape(), dtype), {0, 3, 1, 2})}) {
          for (const Request request : {Request::write, Request::add}) {
            const std::array dx = {backend.empty_like(old), backend.empty_like(old)};
            for (const Tensor& each : dx) each.assign(old);
            backend.max_pool_grad(dy, choice[0], window, {dx[0], request});
            backend.Backend::max_pool_grad(dy, choice[0], window, {dx[1], request});
            CHECK_VALUES(dx[0], numbers(dx[1]));
          }
        }
      }
    }
  }
}
