// The kernels that are not formulas.

#include <cmath>
#include <numbers>

#include "checks.h"

TEST_CASE("Philox gives the published words") {
  on_every_target([] {
    Runtime& runtime = Runtime::current();
    const Tensor words = empty({67}, {DType::i32});
    runtime.backend().random(runtime.random().state(), words);
    const Tensor first = cast(slice(words, {.end = 4}), DType::i64);
    CHECK_VALUES(where(first < 0, first + (1LL << 32), first),
                 {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
    CHECK_VALUES(runtime.random().state(), {0, 17});
    seed(0);
    CHECK_VALUES(uniform({1}), {0x6627e8 * 0x1p-24});
  });
}

TEST_CASE("the FFT is the discrete Fourier transform at any length") {
  std::vector<std::int64_t> sizes = {97, 128, 194, 250, 360, 1009, 1024};
  for (int size = 1; size <= 50; ++size) sizes.push_back(size);
  for (const std::int64_t size : sizes) {
    INFO("length ", size);
    const Numbers signal = numbers(normal({size}));
    const std::int64_t bins = size / 2 + 1;
    Numbers want(2 * bins);
    for (std::int64_t k = 0; k < bins; ++k) {
      for (std::int64_t n = 0; n < size; ++n) {
        const double angle =
            -2 * std::numbers::pi * static_cast<double>(k * n % size) / static_cast<double>(size);
        want[k] += signal[n] * std::cos(angle);
        want[bins + k] += signal[n] * std::sin(angle);
      }
    }
    on_every_target([&] {
      for (const auto& [dtype, tolerance] : {std::pair{DType::f32, 3e-6}, {DType::f64, 1e-13}}) {
        const Tensor x = tensor_of(signal, {size}, dtype);
        const Tensor spectrum = empty({2, bins}, {dtype});
        Runtime::current().backend().fft(x, spectrum);
        CHECK_CLOSE(spectrum, tolerance, want);
        Runtime::current().backend().inverse_fft(spectrum, {x, Request::add});
        CHECK_CLOSE(x / 2, tolerance, signal);
      }
    });
  }
}

TEST_CASE("a long prime convolution is fast enough to test" * heavy) {
  constexpr std::int64_t prime = 100'003;
  const Tensor x = normal({prime});
  const Tensor one_step = cast(arange(prime) == 1, DType::f32);
  CHECK_CLOSE(circular_convolution(x, one_step), 1e-5,
              numbers(concat({slice(x, {.start = -1}), slice(x, {.end = -1})})));
}

TEST_CASE("compact_bilinear by pairs takes a large batch in pieces" * heavy) {
  const CompactBilinear pool(400, 400, 4096);
  const Tensor x = normal({15, 8, 400});
  const auto by_spectra = [&](const Tensor& features) {
    return sum(circular_convolution(count_sketch(features, pool.h0, pool.s0, {4096}),
                                    count_sketch(features, pool.h1, pool.s1, {4096})),
               {.axis = 1});
  };
  const Tensor weights = normal({15, 4096});
  CHECK_CLOSE(pool(x, x), 1e-5, numbers(by_spectra(x)));
  CHECK_EQ(
      difference(
          gradient_of([&](const Tensor& features) { return pool(features, features) * weights; },
                      x),
          gradient_of([&](const Tensor& features) { return by_spectra(features) * weights; }, x),
          1e-5),
      "");
}
