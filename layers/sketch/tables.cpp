#include "spool/layers/sketch/tables.h"

#include <bit>

namespace spool::detail {
namespace {

bool holds_exactly(DType dtype, std::uint64_t number) {
  constexpr std::uint64_t largest_f16 = 65504;
  if (dtype == DType::f16 && number > largest_f16) return false;
  return static_cast<int>(std::bit_width(number)) - std::countr_zero(number) <=
         significand_bits(dtype);
}

}  // namespace

void check_tables(const Inference& c, const LayerInfo& info, int data, int h,
                  std::int64_t out_dim) {
  const Tensor& x = c.input(data);
  const std::int64_t features = x.size(-1);
  for (const int n : {h, h + 1}) {
    const Shape& shape = c.input(n).shape();
    if (shape == Shape{features} || shape == Shape{1, features}) continue;
    fail("{} {} needs {} of [{}] or [1, {}], not {}", info.inputs[data].name, x.shape(),
         info.inputs[n].name, features, features, shape);
  }
  c.expect_dtype(h + 1, x.dtype());
  const DType dtype = c.input(h).dtype();
  if (!is_floating(dtype)) return c.expect_integer(h);
  if (!holds_exactly(dtype, out_dim - 1)) {
    fail("{} is {}, which cannot hold out_dim - 1 = {} exactly; use an integer dtype",
         info.inputs[h].name, dtype, out_dim - 1);
  }
}

void solve_tables(Solving& c, int data, int h) {
  for (const int n : {h, h + 1}) c.same(c.input(data, 1)[-1], c.input(n, 1, 2)[-1]);
}

void read_buckets(const Context& c, const Tensor& h, std::int64_t out_dim, const Tensor& buckets) {
  static const Formula checked = [](Value bucket, Value count) {
    const Value whole = to_integer(bucket);
    require(whole == bucket, "the bucket {} is not a whole number", bucket);
    require(whole >= 0 && whole < count,
            "the bucket {} is out of range: it must be at least 0 and below out_dim", bucket);
    return whole;
  };
  c.run(checked, {as_vector(h), out_dim}, {buckets});
}

}  // namespace spool::detail
