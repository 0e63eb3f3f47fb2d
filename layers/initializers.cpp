#include "spool/layers/initializers.h"

#include <cmath>
#include <limits>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/drawing.h"
#include "spool/core/runtime/random.h"
#include "spool/core/tensor/view.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/linear.h"
#include "spool/layers/reduction.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

/// How many elements of a weight share one position on `axis`: its fan-in for 0, its fan-out for 1.
double fan(const Shape& shape, int axis) {
  if (shape.rank() < 2) fail("a weight must be [outputs, inputs, ...], not {}", shape);
  return static_cast<double>(std::max<std::int64_t>(checked_count(shape.without(axis)), 1));
}

double kaiming(const Shape& shape, double gain) { return gain / std::sqrt(fan(shape, 0)); }
double xavier(const Shape& shape, double gain) {
  return gain / std::sqrt((fan(shape, 0) + fan(shape, 1)) / 2);
}

Tensor uniform_with(double deviation, const Shape& shape, const TensorOptions& options) {
  return uniform(shape, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation, options);
}

}  // namespace

Tensor kaiming_uniform(const Shape& shape, double gain, const TensorOptions& options) {
  return uniform_with(kaiming(shape, gain), shape, options);
}
Tensor kaiming_normal(const Shape& shape, double gain, const TensorOptions& options) {
  return normal(shape, 0, kaiming(shape, gain), options);
}
Tensor xavier_uniform(const Shape& shape, double gain, const TensorOptions& options) {
  return uniform_with(xavier(shape, gain), shape, options);
}
Tensor xavier_normal(const Shape& shape, double gain, const TensorOptions& options) {
  return normal(shape, 0, xavier(shape, gain), options);
}

Tensor orthogonal(const Shape& shape, double gain, const TensorOptions& options) {
  const auto columns = static_cast<std::int64_t>(fan(shape, 0));
  if (checked_count(shape) == 0 || detail::skipping_init != nullptr) return empty(shape, options);
  const Tensor matrix = normal({shape[0], columns}, 0, 1, {DType::f64, options.device});
  const Tensor vectors = shape[0] <= columns ? matrix : transpose(matrix);
  // Gram and Schmidt's method.
  for (std::int64_t n = 0; n < vectors.size(0); ++n) {
    const Tensor earlier = slice(vectors, {.end = n});
    const Tensor vector = select(vectors, 0, n);
    const Tensor rest = vector - matmul(matmul(earlier, vector), earlier);
    vector.assign(rest / norm(rest));
  }
  static const Formula scaled = [](Value x, Value factor) { return x * factor; };
  Tensor result = empty(shape, options);
  run(Runtime::on(result.device()).backend(), scaled, {view::reshape(matrix, shape), gain},
      {result});
  return result;
}

Tensor truncated_normal(const Shape& shape, double mean, double deviation,
                        const TensorOptions& options) {
  // NaN marks the elements that have yet to get a draw within two deviations.
  static const Formula stretch = [](Value z, Value scale) {
    return select(abs(z) > 2, std::numeric_limits<double>::quiet_NaN(), z * scale);
  };
  static const Formula fill_gaps = [](Value x, Value offset, Value centre, Value least,
                                      Value most) {
    return select(is_nan(x), minimum(maximum(offset + centre, least), most), x);
  };
  static const Formula count_gaps = [](Value x) { return sum(is_nan(x)); };
  const DType dtype = options.dtype;
  if (!is_floating(dtype)) fail("truncated_normal: it needs a floating dtype, not {}", dtype);
  const double reach = 2 * std::abs(deviation);
  const double largest = detail::bounds_within(0, HUGE_VAL, dtype).most;
  if (!(std::abs(mean) + reach <= largest))
    fail("truncated_normal: {} plus or minus {} is beyond the range of {}", mean, reach, dtype);
  const detail::Bounds bounds = detail::bounds_within(mean - reach, mean + reach, dtype);
  if (detail::skipping_init != nullptr) return empty(shape, options);

  Runtime& runtime = detail::runtime_for(options.device);
  Backend& backend = runtime.backend();
  Tensor result = full(shape, std::numeric_limits<double>::quiet_NaN(), options);
  const Tensor gaps = backend.empty({}, DType::i64);
  do {
    detail::draw_normal_pieces(
        backend, runtime.random().state(), result, [&](const Tensor& piece, const Tensor& z) {
          run(backend, stretch, {z, deviation}, {z});
          run(backend, fill_gaps, {piece, z, mean, bounds.least, bounds.most}, {piece});
        });
    run(backend, count_gaps, {result}, {gaps});
  } while (gaps.item() > 0);
  return result;
}

}  // namespace spool
