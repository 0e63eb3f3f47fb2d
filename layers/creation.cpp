#include "spool/layers/creation.h"

#include <algorithm>

#include "spool/core/runtime/random.h"
#include "spool/layers/composing.h"
#include "spool/layers/indexing.h"

namespace spool {
namespace {

const Shape& shape_of_model(const Tensor& model) {
  if (!model.defined()) fail("the model is an undefined tensor");
  return model.shape();
}

}  // namespace

Tensor eye(std::int64_t size, const TensorOptions& options) {
  return detail::named("eye", [&] {
    const Tensor position = arange(size, {DType::i64, options.device});
    return cast(unsqueeze(position, 1) == position, options.dtype);
  });
}

Tensor linspace(double start, double end, std::int64_t count, const TensorOptions& options) {
  return detail::named("linspace", [&] {
    const std::int64_t last = std::max<std::int64_t>(count, 2) - 1;
    // Halves cannot overflow. Each side is counted from its own end, so that both ends are exact.
    const double step = (end / 2 - start / 2) / static_cast<double>(last);
    const Tensor n = arange(count, {DType::f64, options.device});
    return cast(2 * where(2 * n < last, start / 2 + n * step, end / 2 - (last - n) * step),
                options.dtype);
  });
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  return detail::named("randperm", [&] {
    if (options.dtype != DType::i64 && (options.dtype != DType::i32 || count > INT32_MAX))
      fail("the dtype must be i64, or i32 if that holds the count, not {}", options.dtype);
    const Tensor keys =
        random_integers({count}, 0, std::int64_t{1} << 48, {DType::i64, options.device});
    return cast(argsort(keys), options.dtype);
  });
}

Tensor empty_like(const Tensor& model) { return empty(shape_of_model(model), options_of(model)); }
Tensor full_like(const Tensor& model, Scalar value) {
  return full(shape_of_model(model), value, options_of(model));
}
Tensor zeros_like(const Tensor& model) { return full_like(model, 0); }
Tensor ones_like(const Tensor& model) { return full_like(model, 1); }
Tensor uniform_like(const Tensor& model, double low, double high) {
  return uniform(shape_of_model(model), low, high, options_of(model));
}
Tensor normal_like(const Tensor& model, double mean, double deviation) {
  return normal(shape_of_model(model), mean, deviation, options_of(model));
}

}  // namespace spool
