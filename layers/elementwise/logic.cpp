// Masks: combining them, and finding the elements that are not finite.

#include <algorithm>
#include <cmath>
#include <limits>

#include "spool/layers/composing.h"

namespace spool {
namespace {

Tensor as_mask(const Tensor& x) { return x.dtype() == DType::boolean ? x : x != 0; }

void expect_masks(std::string_view sign, const Tensor& a, const Tensor& b) {
  if (a.dtype() != DType::boolean || b.dtype() != DType::boolean) {
    fail("{} takes two bool tensors, not {} and {}; put each comparison in parentheses", sign,
         a.dtype(), b.dtype());
  }
}

double largest_of(DType dtype) {
  const int exponent = dtype == DType::f16 ? 15 : (dtype == DType::f64 ? 1023 : 127);
  return std::ldexp(2 - std::ldexp(2, -significand_bits(dtype)), exponent);
}

}  // namespace

Tensor logical_and(const Tensor& a, const Tensor& b) { return minimum(as_mask(a), as_mask(b)); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return maximum(as_mask(a), as_mask(b)); }
Tensor logical_xor(const Tensor& a, const Tensor& b) { return as_mask(a) != as_mask(b); }
Tensor logical_not(const Tensor& x) { return x == 0; }

Tensor operator&(const Tensor& a, const Tensor& b) {
  expect_masks("&", a, b);
  return logical_and(a, b);
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  expect_masks("|", a, b);
  return logical_or(a, b);
}
Tensor operator^(const Tensor& a, const Tensor& b) {
  expect_masks("^", a, b);
  return logical_xor(a, b);
}
Tensor operator!(const Tensor& x) { return logical_not(x); }

Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)
Tensor isinf(const Tensor& x) { return abs(detach(x)) == std::numeric_limits<double>::infinity(); }
Tensor isfinite(const Tensor& x) {
  return abs(detach(x)) < std::numeric_limits<double>::infinity();
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  if (!is_floating(x.dtype())) return x;
  const double most = largest_of(x.dtype());
  const Tensor bound =
      where(x > 0, full({}, std::clamp(options.posinf, -most, most), options_of(x)),
            std::clamp(options.neginf, -most, most));
  return where(isfinite(x), x, where(isnan(x), options.nan, bound));
}

}  // namespace spool
