// Products that are large enough for AMX. It works on limbs in bf16, and these check that nobody
// can tell. On other processors they hold for vectors.

#include <spool/core/tensor/view.h>

#include <bit>
#include <cmath>

#include "checks.h"

namespace {

constexpr std::int64_t large_rows = 150;
constexpr std::int64_t large_terms = 300;
constexpr std::int64_t large_columns = 125;

Tensor matmul_in_f64(const Tensor& a, const Tensor& b) {
  return matmul(cast(a, DType::f64), cast(b, DType::f64));
}

/// The error of each element of c = a b, as a share of the sum of its terms' sizes.
Tensor errors_of(const Tensor& c, const Tensor& a, const Tensor& b) {
  return (cast(c, DType::f64) - matmul_in_f64(a, b)) / matmul_in_f64(abs(a), abs(b));
}

/// Those of `matmul`, in units of f32's rounding.
Tensor errors_of_product(const Tensor& a, const Tensor& b) {
  return errors_of(matmul(a, b), a, b) * 0x1p24;
}

double largest_error(const Tensor& a, const Tensor& b) {
  return max(abs(errors_of_product(a, b))).item();
}

Tensor element_of(const Tensor& x, std::int64_t row, std::int64_t column) {
  return view::slice(view::slice(x, 0, row, 1), 1, column, 1);
}

TEST_CASE("a large product is as precise as f32, at any scale" * heavy) {
  const Tensor a = normal({large_rows, large_terms});
  const Tensor b = normal({large_terms, large_columns});
  const auto scaled = [](const Tensor& x, double scale) { return (x + sign(x)) * scale; };
  for (const auto& [of_a, of_b] : {std::pair(1.0, 1.0),
                                   {2e-38, 1e30},
                                   {1e30, 2e-38},
                                   {1e-16, 1e-16},
                                   {1e17, 1e17},
                                   {1e37, 1e-30}}) {
    INFO("scales ", of_a, " and ", of_b);
    CHECK_LT(largest_error(scaled(a, of_a), scaled(b, of_b)), 8);
  }
  // Errors that all lean one way would add up over a long run.
  CHECK_LT(std::abs(mean(errors_of_product(abs(a), abs(b))).item()), 0.5);
}

TEST_CASE("a large product with the identity is exact" * heavy) {
  // Just under a power of two, the largest limb is rounded up to it.
  for (const Tensor& x : {normal({192, 192}), 1 - uniform({192, 192}) / 256}) {
    CHECK_VALUES(matmul(x, eye(192)), numbers(x));
    CHECK_VALUES(matmul(eye(192), x), numbers(x));
  }
}

TEST_CASE("a large product of whole numbers is exact" * heavy) {
  const Tensor a = random_integers({large_rows, large_terms}, -700, 700, {DType::f32});
  const Tensor b = random_integers({large_terms, large_columns}, -70, 70, {DType::f32});
  CHECK_VALUES(matmul(a, b), numbers(matmul_in_f64(a, b)));
}

TEST_CASE("in a large product, what is not finite reaches only its own row or column" * heavy) {
  const Tensor a = normal({large_rows, large_terms});
  const Tensor b = normal({large_terms, large_columns});
  const Tensor clean = matmul(a, b);
  element_of(a, 3, 7).assign(full({}, HUGE_VAL));
  element_of(a, 149, 299).assign(full({}, nan_value));
  element_of(b, 200, 124).assign(full({}, -HUGE_VAL));
  const Tensor want = matmul_in_f64(a, b);
  CHECK_VALUES(matmul(a, b), numbers(where(isfinite(want), clean, cast(want, DType::f32))));
}

TEST_CASE("a large product keeps a NaN whose bits are all set" * heavy) {
  std::vector<float> values(large_rows * large_terms, 1);
  values[0] = std::bit_cast<float>(~0U);
  const Tensor a = from_values(values, {large_rows, large_terms});
  const Tensor c = matmul(a, ones({large_terms, large_columns}));
  CHECK_EQ(sum(cast(isnan(c), DType::f32)).item(), large_columns);
}

TEST_CASE("a large product has the same bits however threads cut it" * heavy) {
  // Some strips of each factor have no lower limbs, and one row has to be mended.
  const Tensor a = normal({400, large_terms});
  const Tensor b = normal({large_terms, 700});
  for (const Tensor& part : {view::slice(a, 0, 0, 170), view::slice(b, 1, 300, 400)})
    part.assign(cast(cast(part, DType::bf16), DType::f32));
  element_of(a, 200, 5).assign(full({}, 1e33));
  const auto by_columns = [](const Tensor& x) {
    const Tensor copy = view::transpose(zeros({x.size(1), x.size(0)}, {x.dtype()}));
    copy.assign(x);
    return copy;
  };
  const auto on_threads = [&](int threads, const Tensor& right) {
    Runtime runtime({.device = tested_device(), .threads = threads});
    const RuntimeScope scope(runtime);
    const Tensor c = zeros({400, 700});
    runtime.backend().matmul(a, right, c);
    return c;
  };
  for (const Tensor& right : {b, cast(b, DType::bf16), by_columns(cast(b, DType::bf16)),
                              by_columns(cast(b, DType::f16))}) {
    const Tensor alone = on_threads(1, right);
    CHECK_LT(max(abs(errors_of(alone, a, right))).item(), 1e-6);
    for (const int threads : {2, 3, 7, 16})
      CHECK_EQ(max(abs(on_threads(threads, right) - alone)).item(), 0);
  }
}

}  // namespace
