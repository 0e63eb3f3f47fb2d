// Products, and running results other than sums. They combine neighbours in pairs, which takes
// log(n) rounds and no division, so a factor of 0 needs no special case in any derivative.

#include "spool/layers/composing.h"
#include "spool/layers/reduction.h"

namespace spool {
namespace {

using Combine = Tensor (*)(const Term&, const Term&);

/// `count` elements along the last axis: every other one, from `start`.
Tensor every_other(const Tensor& x, std::int64_t start, std::int64_t count) {
  return slice(x, {.axis = -1, .start = start, .end = start + 2 * count - 1, .step = 2});
}

/// y[i] = x[0] combined with all up to x[i], along the last axis.
Tensor running(const Tensor& x, Combine combine) {
  const std::int64_t size = x.size(-1);
  if (size < 2) return concat({x}, -1);
  const Tensor odd =
      running(combine(every_other(x, 0, size / 2), every_other(x, 1, size / 2)), combine);
  Tensor y = slice_scatter(x, odd, {.axis = -1, .start = 1, .step = 2});
  const std::int64_t evens = (size - 1) / 2;
  if (evens == 0) return y;
  const Tensor even = combine(slice(odd, {.axis = -1, .end = evens}), every_other(x, 2, evens));
  return slice_scatter(std::move(y), even, {.axis = -1, .start = 2, .step = 2});
}

Tensor running_along(const Tensor& x, int axis, Combine combine) {
  const Tensor rows = transpose(detail::at_least_1d(x), axis, -1);
  return reshape(transpose(running(rows, combine), axis, -1), x.shape());
}

/// Factors in f64, where a part of a product seldom overflows if the whole fits a narrower dtype.
Tensor as_factors(const Tensor& x) {
  return cast(x, is_floating(x.dtype()) ? DType::f64 : DType::i64);
}
DType product_dtype(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : DType::i64; }

}  // namespace

Tensor prod(const Tensor& x, const ReduceOptions& options) {
  return detail::named("prod", [&] {
    Tensor rows = detail::rows_last(as_factors(x), options.axis.resolve(x.shape()));
    if (rows.size(-1) < 2) rows = pad(rows, {.after = 1, .value = 1});
    while (rows.size(-1) > 1) {
      const std::int64_t half = rows.size(-1) / 2;
      const std::vector<Tensor> parts = split(rows, {half, half, rows.size(-1) % 2}, -1);
      rows = concat({parts[0] * parts[1], parts[2]}, -1);
    }
    return detail::shaped_as_reduced(cast(rows, product_dtype(x)), x.shape(), options);
  });
}

Tensor cumprod(const Tensor& x, int axis) {
  return detail::named(
      "cumprod", [&] { return cast(running_along(as_factors(x), axis, mul), product_dtype(x)); });
}

Tensor logcumsumexp(const Tensor& x, int axis) {
  return detail::in_reals("logcumsumexp", x,
                          [&](const Tensor& v) { return running_along(v, axis, logaddexp); });
}

Tensor diff(const Tensor& x, int times, int axis) {
  return detail::named("diff", [&] {
    if (times < 0) fail("times must be at least 0, not {}", times);
    Tensor y = x;
    for (int n = 0; n < times && y.size(axis) > 0; ++n)
      y = slice(y, {.axis = axis, .start = 1}) - slice(y, {.axis = axis, .end = -1});
    return y;
  });
}

}  // namespace spool
