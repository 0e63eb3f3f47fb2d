// Between masks and positions.

#include "spool/layers/composing.h"
#include "spool/layers/indexing.h"
#include "spool/layers/reduction.h"

namespace spool {
namespace {

/// Where `mask` is true, counted in row-major order.
Tensor true_positions(const Tensor& mask) {
  const std::vector<std::uint8_t> flags = mask.to_vector<std::uint8_t>();
  std::vector<std::int64_t> found;
  for (std::int64_t n = 0; n < std::ssize(flags); ++n) {
    if (flags[n] != 0) found.push_back(n);
  }
  return detail::table_beside(found, mask);
}

}  // namespace

Tensor nonzero(const Tensor& x) {
  return detail::named("nonzero", [&] {
    const Tensor flat = unsqueeze(true_positions(x != 0), 1);
    if (flat.count() == 0) return zeros({0, x.rank()}, options_of(flat));
    const Strides strides = contiguous_strides(x.shape());
    const auto table = [&](const Shape& sizes) {
      return detail::table_beside(std::vector(sizes.begin(), sizes.end()), x);
    };
    // Any position in memory is exact in f64.
    return cast(cast(flat, DType::f64) / table(strides), DType::i64) % table(x.shape());
  });
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  return detail::named("masked_select", [&] {
    detail::expect_dtype("mask", mask, DType::boolean);
    const Shape shape = broadcast_shapes(x.shape(), mask.shape());
    return index_select(flatten(broadcast_to(x, shape)), 0,
                        true_positions(broadcast_to(mask, shape)));
  });
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values) {
  return detail::named("masked_scatter", [&] {
    detail::expect_dtype("mask", mask, DType::boolean);
    detail::expect_dtype("values", values, x.dtype());
    const Shape shape = broadcast_shapes(x.shape(), mask.shape());
    // The n-th true place takes value n, counted from 1, and an extra value 0 serves the others.
    const Tensor flags = flatten(broadcast_to(mask, shape));
    const Tensor taken = detail::named("values has too few elements", [&] {
      return index_select(pad(flatten(values), {.before = 1}), 0, cumsum(flags, 0));
    });
    return where(mask, reshape(taken, shape), x);
  });
}

Tensor one_hot(const Tensor& index, std::int64_t classes) {
  return detail::named("one_hot", [&] {
    if (classes < 1) fail("there must be at least 1 class, not {}", classes);
    const Tensor chosen = unsqueeze(detail::index_below(classes, index), -1);
    return cast(chosen == detail::positions(classes, index), DType::i64);
  });
}

}  // namespace spool
