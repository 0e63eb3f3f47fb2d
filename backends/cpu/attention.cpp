// Attention in f32, a few queries at a time, so that their weights never leave the cache. Causal
// queries skip the keys that none of them sees.

#include <limits>
#include <vector>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/series.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/layers_of_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

constexpr float endless = std::numeric_limits<float>::infinity();
/// Rows of weights are padded to this, so that loops over them need only whole vectors.
constexpr std::int64_t line = 16;

/// exp(x) for an x that is at most 0, or NaN, in fewer steps than the general form takes. A result
/// that would be denormal is 0.
HWY_INLINE hn::Vec<Full<float>> exp_up_to_one(hn::Vec<Full<float>> x) {
  const Full<float> d;
  const auto real = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<float>(value)); };
  // x = n log(2) + r. Adding the rounder leaves n whole, and the exponent of 2^n in the lowest
  // bits.
  const auto rounder = real(0x1.8p23 + 127);
  const auto exponent = hn::MulAdd(x, real(std::numbers::log2e), rounder);
  const auto n = hn::Sub(exponent, rounder);
  const auto r = hn::NegMulAdd(n, real(ln2_low), hn::NegMulAdd(n, real(ln2_high), x));
  auto series = real(exp_series[0]);
  unrolled<exp_series.size() - 1>(
      [&](int k) HWY_ATTR { series = hn::MulAdd(series, r, real(exp_series[k + 1])); });
  const auto power =
      hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Full<float>>(), exponent)));
  series = hn::MulAdd(hn::MulAdd(series, r, real(1)), r, real(1));
  return hn::IfThenZeroElse(hn::Lt(x, real(-87.3)), hn::Mul(series, power));
}

/// Replaces `count` products, of which those to skip are minus infinity, by their weights. It
/// returns false if they had no finite maximum.
bool softmax_row(float* row, std::int64_t count) {
  const Full<float> d;
  auto highest = hn::Set(d, -endless);
  for (std::int64_t j = 0; j < count; j += lanes_of(d))
    highest = hn::Max(highest, hn::Load(d, row + j));
  highest = hn::MaxOfLanes(d, highest);
  const auto offset = hn::IfThenElseZero(hn::IsFinite(highest), highest);
  auto total = hn::Zero(d);
  for (std::int64_t j = 0; j < count; j += lanes_of(d)) {
    const auto term = exp_up_to_one(hn::Sub(hn::Load(d, row + j), offset));
    hn::Store(term, d, row + j);
    total = hn::Add(total, term);
  }
  total = hn::SumOfLanes(d, total);
  const auto factor = hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Div(hn::Set(d, 1), total));
  for (std::int64_t j = 0; j < count; j += lanes_of(d))
    hn::Store(hn::Mul(hn::Load(d, row + j), factor), d, row + j);
  return hn::AllTrue(d, hn::And(hn::IsFinite(highest), hn::IsFinite(total)));
}

/// Sets the elements from `seen` up to `count` to `fill`, and scales the others.
void scale_and_hide(float* row, std::int64_t seen, std::int64_t count, float scale, float fill) {
  const Full<float> d;
  std::int64_t j = 0;
  for (; j + lanes_of(d) <= seen; j += lanes_of(d))
    hn::Store(hn::Mul(hn::Load(d, row + j), hn::Set(d, scale)), d, row + j);
  for (; j < count; j += lanes_of(d)) {
    const auto is_seen = hn::FirstN(d, std::clamp<std::int64_t>(seen - j, 0, lanes_of(d)));
    hn::Store(
        hn::IfThenElse(is_seen, hn::Mul(hn::Load(d, row + j), hn::Set(d, scale)), hn::Set(d, fill)),
        d, row + j);
  }
}

/// Replaces the gradient of a row of weights by that of the products.
void softmax_row_grad(const float* weights, float* gradient, std::int64_t count) {
  const Full<float> d;
  auto mean = hn::Zero(d);
  for (std::int64_t j = 0; j < count; j += lanes_of(d))
    mean = hn::MulAdd(hn::Load(d, weights + j), hn::Load(d, gradient + j), mean);
  mean = hn::SumOfLanes(d, mean);
  for (std::int64_t j = 0; j < count; j += lanes_of(d)) {
    hn::Store(hn::Mul(hn::Load(d, weights + j), hn::Sub(hn::Load(d, gradient + j), mean)), d,
              gradient + j);
  }
}

/// One item of the batch, with room for what is computed from it.
class Head {
 public:
  Head(const AttentionCall& attention, std::int64_t item, std::int64_t block)
      : query(matrix_of<const float>(attention.query, item)), attention_(attention), item_(item) {
    // The gradient takes the most: four matrices of the keys' size, three of the values', and two
    // blocks of weights.
    thread_local KernelMemory memory;
    const std::int64_t widths =
        4 * padded(attention.key.size(-1)) + 3 * padded(attention.value.size(-1)) + 2 * block;
    room_ = memory.hold<float>(widths * padded(attention.key.size(-2)));
    key = widened(attention.key);
    value = widened(attention.value);
  }

  Matrix<float> take(std::int64_t rows, std::int64_t columns) {
    const Matrix<float> result = {room_, rows, columns, padded(columns), 1};
    room_ += rows * result.row_stride;
    return result;
  }

  /// `x` in the layout that is fastest on the right of a product, if enough queries will use it.
  Matrix<const float> prepared(const Matrix<const float>& x) {
    if (query.rows <= (key.rows >= 128 ? 48 : 8)) return x;
    const Matrix<float> result = take(x.rows, x.columns);
    put_matrix(x, result, false);
    return result;
  }

  /// The keys that any of `queries` may see.
  Range keys_of(Range queries) const {
    return {0, attention_.causal ? std::min(queries.end, key.rows) : key.rows};
  }

  /// Computes the weights of `queries` in `room`.
  Matrix<float> weigh(Range queries, const Matrix<const float>& transposed_key,
                      const Matrix<float>& room) const {
    const Range keys = keys_of(queries);
    const Matrix<float> weights = room.part({0, queries.size()}, keys);
    multiply_alone({query.rows_of(queries), transposed_key.columns_of(keys), weights, false});
    const std::int64_t count = round_up(keys.end, lanes_of(Full<float>()));
    for (std::int64_t i = 0; i < weights.rows; ++i) {
      scale_and_hide(weights.at(i, 0), keys_of({0, queries.begin + i + 1}).end, count,
                     static_cast<float>(attention_.scale), -endless);
    }
    if (attention_.mask.defined()) {
      const auto mask = matrix_of<const std::uint8_t>(attention_.mask, item_).rows_of(queries);
      for (std::int64_t i = 0; i < weights.rows; ++i) {
        float* HWY_RESTRICT row = weights.at(i, 0);
        for (std::int64_t j = 0; j < keys.end; ++j)
          row[j] = *mask.at(i, j) != 0 ? row[j] : -endless;
      }
    }
    for (std::int64_t i = 0; i < weights.rows; ++i) {
      if (softmax_row(weights.at(i, 0), count)) continue;
      score_in_doubles(queries.begin + i, weights.at(i, 0), count);
      softmax_row(weights.at(i, 0), count);
    }
    return weights;
  }

  Matrix<const float> query;
  Matrix<const float> key{};
  Matrix<const float> value{};

 private:
  /// This item of `x`, which lies by rows if it has a half type.
  Matrix<const float> widened(const Tensor& x) {
    if (x.dtype() == DType::f32) return matrix_of<const float>(x, item_);
    const Matrix<float> wide = take(x.size(-2), x.size(-1));
    x.dtype() == DType::bf16 ? widen_rows(matrix_of<const Bf16Bits>(x, item_), wide)
                             : widen_rows(matrix_of<const F16Bits>(x, item_), wide);
    return wide;
  }

  /// For a query whose products may have overflowed in f32: fills `row` with its scores less the
  /// highest, which have the same softmax.
  void score_in_doubles(std::int64_t i, float* row, std::int64_t count) const {
    const bool has_mask = attention_.mask.defined();
    const auto mask = has_mask ? matrix_of<const std::uint8_t>(attention_.mask, item_)
                               : Matrix<const std::uint8_t>{};
    std::vector<double> scores(count, -endless);
    double highest = -endless;
    for (std::int64_t j = 0; j < keys_of({0, i + 1}).end; ++j) {
      if (has_mask && *mask.at(i, j) == 0) continue;
      double product = 0;
      for (std::int64_t k = 0; k < key.columns; ++k)
        product += static_cast<double>(*query.at(i, k)) * *key.at(j, k);
      scores[j] = product * attention_.scale;
      highest = std::max(highest, scores[j]);
    }
    const double offset = highest == -endless ? 0 : highest;
    for (std::int64_t j = 0; j < count; ++j)
      row[j] = scores[j] == offset ? 0 : static_cast<float>(scores[j] - offset);
  }

  static std::int64_t padded(std::int64_t count) {
    return count <= 2 * line ? round_up(count, line) : odd_lines(count);
  }

  const AttentionCall& attention_;
  std::int64_t item_;
  float* room_;
};

/// Takes every `cuts`-th block of queries, from number `cut` on, so that causal cuts have equal
/// work.
void attend_queries(const AttentionCall& attention, const Tensor& y, std::int64_t item,
                    std::int64_t block, std::int64_t cut, std::int64_t cuts) {
  Head head(attention, item, block);
  const Matrix<const float> transposed_key = head.prepared(head.key.transposed());
  const Matrix<const float> value = head.prepared(head.value);
  const Matrix<float> room = head.take(block, head.key.rows);
  for (std::int64_t first = cut * block; first < head.query.rows; first += cuts * block) {
    const Range rows = {first, std::min(first + block, head.query.rows)};
    multiply_alone({head.weigh(rows, transposed_key, room), value.rows_of(head.keys_of(rows)),
                    matrix_of<float>(y, item).rows_of(rows), false});
  }
}

/// Takes its blocks of queries likewise. With several layers, the gradients of the keys and values
/// have an item for each.
void attend_head_grad(const AttentionCall& attention, const Tensor& dy,
                      const std::array<Destination, 3>& gradients, std::int64_t item,
                      std::int64_t block, int layer, int layers) {
  Head head(attention, item, block);
  const Matrix<const float> transposed_key = head.prepared(head.key.transposed());
  const Matrix<const float> transposed_value = head.prepared(head.value.transposed());
  const Matrix<const float> key = head.prepared(head.key);
  const Matrix<float> room = head.take(block, key.rows);
  const Matrix<float> gradient_room = head.take(block, key.rows);
  const Matrix<float> dkey = head.take(key.rows, key.columns);
  const Matrix<float> dvalue = head.take(key.rows, head.value.columns);
  for (const Matrix<float>& sums : {dkey, dvalue})
    std::fill_n(sums.data, sums.rows * sums.row_stride, 0.0F);
  const auto target = [&](int n) {
    const std::int64_t items = dy.shape().before(-2).count();
    return matrix_of<float>(gradients[n].tensor(), n == 0 ? item : layer * items + item);
  };
  const auto adds = [&](int n) { return gradients[n].request() == Request::add; };

  for (std::int64_t first = layer * block; first < head.query.rows; first += layers * block) {
    const Range rows = {first, std::min(first + block, head.query.rows)};
    const Range keys = head.keys_of(rows);
    const Matrix<const float> dy_rows = matrix_of<const float>(dy, item).rows_of(rows);
    const Matrix<float> weights = head.weigh(rows, transposed_key, room);
    const Matrix<float> dproducts = gradient_room.part({0, rows.size()}, keys);
    multiply_alone({dy_rows, transposed_value.columns_of(keys), dproducts, false});
    const std::int64_t count = round_up(keys.end, lanes_of(Full<float>()));
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      scale_and_hide(dproducts.at(i, 0), keys.end, count, static_cast<float>(attention.scale), 0);
      softmax_row_grad(weights.at(i, 0), dproducts.at(i, 0), count);
    }
    multiply_alone({dproducts, key.rows_of(keys), target(0).rows_of(rows), adds(0)});
    multiply_alone({dproducts.transposed(), head.query.rows_of(rows), dkey.rows_of(keys), true});
    multiply_alone({weights.transposed(), dy_rows, dvalue.rows_of(keys), true});
  }
  put_matrix<float>(dkey, target(1), adds(1));
  put_matrix<float>(dvalue, target(2), adds(2));
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(attend_queries);
HWY_EXPORT(attend_head_grad);

/// How many queries go together. Few waste less along the diagonal; many read the keys less often.
std::int64_t block_of(const AttentionCall& attention) {
  const std::int64_t keys = attention.key.size(-2);
  const std::int64_t queries = attention.query.size(-2);
  const bool is_large = keys * std::max<std::int64_t>(attention.key.size(-1), 64) > (64 << 10);
  const std::int64_t most = is_large ? 96 : attention.causal && keys <= 256 ? 24 : 48;
  if (queries <= most) return queries;
  // An even number of equal blocks lets two threads share a short head.
  return divide_up(queries, round_up(divide_up(queries, most), 2));
}

std::int64_t work_for_each_query(const AttentionCall& attention) {
  return attention.key.size(-2) * (attention.key.size(-1) + attention.value.size(-1) + 32) / 2;
}

Tensor as_single(Backend& backend, const Tensor& x) {
  return x.dtype() == DType::f32 ? x : packed(backend, x, DType::f32);
}

/// Keys and values of a half type are widened head by head, in the cache.
Tensor as_readable(Backend& backend, const Tensor& x) {
  return is_half(x.dtype()) && x.strides()[-1] == 1 ? x : as_single(backend, x);
}

}  // namespace

void CpuBackend::attend(const AttentionCall& attention, const Tensor& y) {
  if (y.dtype() == DType::f64) return Backend::attend(attention, y);
  const DenormalScope denormals(Denormals::flush);
  const Tensor query = as_single(*this, attention.query);
  const Tensor key = as_readable(*this, attention.key);
  const Tensor value = as_readable(*this, attention.value);
  const AttentionCall singles = {query,           key, value, attention.mask, attention.scale,
                                 attention.causal};
  const std::int64_t block = block_of(attention);
  const std::int64_t queries = query.size(-2);
  const std::int64_t items = y.shape().before(-2).count();
  const std::int64_t work = queries * work_for_each_query(attention);
  // Each cut prepares the keys and values for itself, so there are only as many as threads need.
  const std::int64_t cuts = std::min<std::int64_t>(
      cuts_for(parts_for(threads(), items * work), items), divide_up(queries, block));
  const auto kernel = HWY_DYNAMIC_DISPATCH(attend_queries);
  with_overwritten_output(*this, y, dense_strides(y.shape(), y.strides()), DType::f32,
                          [&](const Tensor& result) {
                            for_each_range(threads(), items * cuts, work / cuts, [&](Range share) {
                              for (std::int64_t n = share.begin; n < share.end; ++n)
                                kernel(singles, result, n / cuts, block, n % cuts, cuts);
                            });
                          });
}

void CpuBackend::attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                             Destination dkey, Destination dvalue) {
  if (dy.dtype() == DType::f64) return Backend::attend_grad(attention, dy, dquery, dkey, dvalue);
  const DenormalScope denormals(Denormals::flush);
  const Tensor query = as_single(*this, attention.query);
  const Tensor key = as_readable(*this, attention.key);
  const Tensor value = as_readable(*this, attention.value);
  const Tensor gradient = as_single(*this, dy);
  const AttentionCall singles = {query,           key, value, attention.mask, attention.scale,
                                 attention.causal};

  const std::int64_t items = dy.shape().before(-2).count();
  const std::int64_t queries = query.size(-2);
  const std::int64_t block = block_of(attention);
  // Each layer prepares the keys and values again. A lone head is halved sooner, for a second
  // thread.
  const std::int64_t worth =
      std::max(queries / (4 * block), std::min(queries / (2 * block), 2 / items));
  const int layers = layers_of_sums(std::min(divide_up(16, items), worth));
  const std::array given = {dquery, dkey, dvalue};
  std::array<Destination, 3> targets = given;
  std::array<Tensor, 3> staged;
  for (std::size_t n = 0; n < given.size(); ++n) {
    const Shape& shape = given[n].tensor().shape();
    if (given[n].tensor().dtype() == DType::f32 && (n == 0 || layers == 1)) continue;
    staged[n] = empty({n == 0 ? 1 : layers, items, shape[-2], shape[-1]}, DType::f32);
    targets[n] = staged[n];
  }
  const auto kernel = HWY_DYNAMIC_DISPATCH(attend_head_grad);
  for_each_range(threads(), items * layers, 3 * queries * work_for_each_query(attention) / layers,
                 [&](Range share) {
                   for (std::int64_t n = share.begin; n < share.end; ++n)
                     kernel(singles, gradient, targets, n / layers, block,
                            static_cast<int>(n % layers), layers);
                 });
  for (std::size_t n = 0; n < given.size(); ++n) {
    if (!staged[n].defined()) continue;
    copy(*this, view::reshape(add_layers(*this, staged[n]), given[n].tensor().shape()), given[n]);
  }
}

}  // namespace spool::detail::cpu
#endif
