// Reductions that are made of the others.

#include <algorithm>
#include <cmath>

#include "spool/layers/composing.h"
#include "spool/layers/indexing.h"
#include "spool/layers/reduction.h"

namespace spool {
namespace {

/// With the axes kept, of an `x` in its compute dtype.
Tensor p_norm(const Tensor& x, double p, const Axes& axis) {
  const ReduceOptions kept = {axis, true};
  if (std::isnan(p)) fail("p must be a number, not {}", p);
  if (p == 2) return norm(x, kept);
  if (p == 1) return sum(abs(x), kept);
  if (p == 0) return sum(cast(x != 0, x.dtype()), kept);
  if (x.count() == 0 && p > 0 && std::isfinite(p)) return sum(x, kept);
  const Tensor sizes = abs(x);
  Tensor leading = p > 0 ? max(sizes, kept) : min(sizes, kept);
  if (std::isinf(p)) return leading;
  // Beside the term that leads, no power overflows. If that is 0 or not finite, it is the norm.
  const Tensor is_plain = (leading > 0) & isfinite(leading);
  const Tensor unit = where(is_plain, detach(leading), 1);
  const Tensor powers = pow(where(is_plain, sizes / unit, 1), p);
  const Tensor total = sum(where(sizes == 0, 0, powers), kept);
  return where(is_plain, pow(total, 1 / p) * unit, leading);
}

}  // namespace

Tensor any(const Tensor& x, const ReduceOptions& options) {
  return detail::named("any", [&] { return sum(x != 0, options) > 0; });
}

Tensor all(const Tensor& x, const ReduceOptions& options) {
  return detail::named("all", [&] { return sum(x == 0, options) == 0; });
}

Tensor std_dev(const Tensor& x, const VarOptions& options) {
  return detail::in_reals("std_dev", x, [&](const Tensor& v) {
    detail::expect_floating(x);
    if (options.correction < 0) fail("correction must be at least 0, not {}", options.correction);
    // The mean is rounded, so what it leaves over is taken out too. Unlike `var`, `norm` gives any
    // deviation that the dtype can hold.
    const Tensor rough = v - mean(detach(v), {options.axis, true});
    const Tensor centred = rough - mean(rough, {options.axis, true});
    const std::int64_t count = collapse(x.shape(), ~options.axis.resolve(x.shape())).count();
    const double divisor = std::sqrt(std::max<std::int64_t>(count - options.correction, 0));
    return norm(centred, {options.axis, options.keepdims}) / divisor;
  });
}

Tensor median(const Tensor& x, const ReduceOptions& options) {
  return detail::named("median", [&] {
    const Tensor rows = detail::rows_last(x, options.axis.resolve(x.shape()));
    if (rows.size(-1) == 0)
      fail("the rows along axis {} of {} are empty", to_string(options.axis), x.shape());
    const Tensor order = argsort(rows);
    const auto in_order = [&](std::int64_t n) {
      return gather(rows, -1, slice(order, {.axis = -1, .start = n, .end = n + 1}));
    };
    const Tensor largest = in_order(rows.size(-1) - 1);
    const Tensor middle = where(isnan(largest), largest, in_order((rows.size(-1) - 1) / 2));
    return detail::shaped_as_reduced(middle, x.shape(), options);
  });
}

Tensor vector_norm(const Tensor& x, const VectorNormOptions& options) {
  return detail::in_reals("vector_norm", x, [&](const Tensor& v) {
    detail::expect_floating(x);
    return detail::shaped_as_reduced(p_norm(v, options.p, options.axis), x.shape(),
                                     {options.axis, options.keepdims});
  });
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  return detail::in_reals("normalize", x, [&](const Tensor& v) {
    detail::expect_floating(x);
    return v / clamp(p_norm(v, options.p, options.axis), {.min = options.eps});
  });
}

}  // namespace spool
