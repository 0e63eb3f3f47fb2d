// Attention as matrix products around a formula. The gradient computes the weights again, so
// nothing of size [L, S] lasts from one call to the other.

#include <limits>

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// [..., L, S], in the compute dtype.
Tensor attention_weights(Backend& backend, const AttentionCall& attention) {
  static const Formula last_seen = [](Value offset) { return index_in_row() + offset; };
  static const Formula softmax = [](Value product, Value scale, Value allowed, Value last) {
    constexpr double endless = std::numeric_limits<double>::infinity();
    const Value score = select(allowed != 0 && index_in_row() <= last, product * scale, -endless);
    const Value offset = select(max(score) == -endless, 0, max(score));
    const Value term = exp(select(score == offset, 0, score - offset));  // also at plus infinity
    return term * select(sum(term) == 0, 0, 1 / sum(term));
  };
  const auto& [query, key, value, mask, scale, causal] = attention;
  const Tensor last = backend.empty({query.size(-2), 1}, DType::i64);
  run(backend, last_seen, {causal ? 0 : key.size(-2)}, {last}, {.along = 0});
  Tensor weights =
      backend.empty(query.shape().with(-1, key.size(-2)), compute_dtype(query.dtype()));
  matmul(backend, query, view::transpose(key), weights);
  run(backend, softmax, {weights, scale, mask.defined() ? Operand(mask) : Operand(1), last},
      {weights}, {.along = -1});
  return weights;
}

}  // namespace

void Backend::attend(const AttentionCall& attention, const Tensor& y) {
  spool::matmul(*this, attention_weights(*this, attention), attention.value, y);
}

void Backend::attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                          Destination dkey, Destination dvalue) {
  static const Formula through_softmax = [](Value dweight, Value weight, Value scale) {
    return scale * weight * (dweight - sum(dweight * weight));
  };
  const Tensor weights = attention_weights(*this, attention);
  const Tensor dproducts = empty_like(weights);
  spool::matmul(*this, dy, view::transpose(attention.value), dproducts);
  run(*this, through_softmax, {dproducts, weights, attention.scale}, {dproducts}, {.along = -1});
  spool::matmul(*this, dproducts, attention.key, dquery);
  spool::matmul(*this, view::transpose(dproducts), attention.query, dkey);
  spool::matmul(*this, view::transpose(weights), dy, dvalue);
}

}  // namespace spool
