// The vector functions against the standard library's, on every target.

#include <cmath>

#include "checks.h"

namespace {

Numbers awkward_numbers() {
  Numbers sizes = {0,     inf,   1,      2,      3,   0.5, 88.5,  88.8,  104,    200,  709.5, 710,
                   38999, 39001, 524287, 524289, 9.3, 9.5, 1e-42, 1e-40, 1e-310, 3e38, 1e308};
  for (int n = 0; n < 400; ++n) sizes.push_back(std::pow(1.13, n - 200));
  Numbers all = {nan_value};
  for (const double size : sizes) all.insert(all.end(), {size, -size});
  return all;
}

/// Relative to each result, but for `least_scale` and for results that underflow, which may be 0.
void check_each(const Tensor& got, const std::function<double(std::size_t)>& exact, double ulps,
                double least_scale = 0) {
  const bool is_single = got.dtype() == DType::f32;
  const Numbers values = numbers(got);
  for (std::size_t n = 0; n < values.size(); ++n) {
    const double want = is_single ? static_cast<float>(exact(n)) : exact(n);
    const double scale = std::max({std::abs(want), least_scale, is_single ? 0x1p-126 : 0x1p-1022});
    const bool is_near = std::isfinite(want) && std::abs(values[n] - want) <=
                                                    ulps * (is_single ? 0x1p-23 : 0x1p-52) * scale;
    const bool is_flushed = values[n] == 0 && std::abs(want) < (is_single ? 0x1p-126 : 0x1p-1022);
    if (is_near || is_flushed || values[n] == want || (std::isnan(values[n]) && std::isnan(want)))
      continue;
    FAIL_CHECK(fmt::format("element {} in {} is {}, not {}", n, got.dtype(), values[n], want));
    return;
  }
}

struct MathCase {
  std::string name;
  Value (*formula)(Value);
  double (*exact)(double);
  double ulps;
  double least_scale = 0;
};

}  // namespace

TEST_CASE("functions are accurate, and have IEEE special values") {
  // erfc's tail has the error of exp(-x^2), whose exponent is rounded.
  const std::vector<MathCase> cases = {
      {"exp", exp, std::exp, 4},         {"expm1", expm1, std::expm1, 4},
      {"log", log, std::log, 4},         {"log1p", log1p, std::log1p, 4},
      {"tanh", tanh, std::tanh, 4},      {"sqrt", sqrt, std::sqrt, 0.5},
      {"floor", floor, std::floor, 0},   {"sin", sin, std::sin, 4, 1},
      {"cos", cos, std::cos, 4, 1},      {"erf", erf, std::erf, 4},
      {"erfc", erfc, std::erfc, 4, 0.1}, {"erfc's tail", erfc, std::erfc, 1000}};
  on_every_target([&] {
    for (const MathCase& test : cases) {
      INFO(test.name);
      const Formula formula = test.formula;
      for (const DType dtype : {DType::f32, DType::f64}) {
        for (const ReplayMode mode : {ReplayMode::off, ReplayMode::on}) {
          const Numbers awkward = awkward_numbers();
          const Tensor x = tensor_of(awkward, {std::ssize(awkward)}, dtype);
          const Numbers xs = numbers(x);
          replay([&] { run(Runtime::current().backend(), formula, {x}, {x}); }, {.mode = mode})();
          check_each(
              x, [&](std::size_t n) { return test.exact(xs[n]); }, test.ulps, test.least_scale);
        }
      }
    }
  });
}

TEST_CASE("pow") {
  on_every_target([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Numbers awkward = awkward_numbers();
      const Tensor x = tensor_of(awkward, {std::ssize(awkward)}, dtype);
      const Numbers xs = numbers(x);
      for (const double power :
           {0.0, 1.0, 2.0, 3.0, -1.0, -3.0, 0.5, -0.25, 30.0, 1e10, inf, -inf, nan_value}) {
        INFO("to the power ", power);
        const auto exact = [&](std::size_t n) { return std::pow(xs[n], power); };
        check_each(pow(x, power), exact, 1);
        const Tensor built_in = replay([&] { return pow(x, power); })();
        check_each(built_in, exact, 1);
        // A plan's bits must not depend on whether it has a number built in.
        const Tensor powers = full({}, power, {dtype});
        CHECK_VALUES(replay([&] { return pow(x, powers); })(), numbers(built_in));
      }
    }
    const Tensor threes = full({32}, -3);
    CHECK_VALUES(pow(threes, 5), Numbers(32, -243));
    CHECK_VALUES(replay([&] { return pow(threes, 5); })(), Numbers(32, -243));
  });
}

TEST_CASE("half types hold their values, and round to nearest with ties to even") {
  on_every_target([] {
    for (const auto& [dtype, fraction_bits, bias] :
         {std::tuple{DType::f16, 10, 15}, {DType::bf16, 7, 127}}) {
      // Every finite positive value in order, so that even positions have even bit patterns.
      Numbers values;
      for (int bits = 0; bits >> fraction_bits <= 2 * bias; ++bits) {
        const int exponent = bits >> fraction_bits;
        const int fraction =
            (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
        values.push_back(std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits));
      }
      Numbers inputs = {inf, -inf, nan_value};
      Numbers want = inputs;
      for (std::size_t n = 0; n < values.size(); ++n) {
        const double above = n + 1 < values.size() ? values[n + 1] : inf;
        const double gap = n + 1 < values.size() ? above - values[n] : values[n] - values[n - 1];
        inputs.insert(inputs.end(), {-values[n], values[n] + 0.4375 * gap, values[n] + 0.5 * gap,
                                     values[n] + 0.5625 * gap});
        want.insert(want.end(), {-values[n], values[n], n % 2 == 0 ? values[n] : above, above});
      }
      const Tensor x = tensor_of(inputs);
      const DType half = dtype;
      CHECK_VALUES(cast(x, half), want);
      const Tensor rounded = replay([&] { return cast(x, half); })();
      CHECK_VALUES(rounded, want);
      CHECK_VALUES(replay([&] { return cast(rounded, DType::f32); })(), want);
    }
  });
}

TEST_CASE("an element's result does not depend on its neighbours") {
  on_every_target([] {
    const Tensor x = uniform({2000}, 0, 50);
    const Tensor mixed = x.clone();
    slice(mixed, {.start = 1, .step = 2}).assign(full({}, inf));
    const auto evens = [](const Tensor& y) { return slice(y, {.step = 2}); };
    for (const ReplayMode mode : {ReplayMode::off, ReplayMode::on}) {
      auto all = replay([](const Tensor& a) { return std::vector{sin(a), cos(a), pow(a, 1.7)}; },
                        {.mode = mode});
      const std::vector<Tensor> got = all(mixed);
      const std::vector<Tensor> want = all(x);
      for (std::size_t n = 0; n < got.size(); ++n)
        CHECK_VALUES(evens(got[n]), numbers(evens(want[n])));
    }
  });
}
