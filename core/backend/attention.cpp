// Attention as matrix products around a formula. The gradient computes the weights again, so
// nothing of size [L, S] lasts from one call to the other.

#include <limits>

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// The softmax of a row of scores, over the keys that are allowed and no later than `last`.
struct AllowedSoftmax {
  AllowedSoftmax(Value any_score, Value allowed, Value last)
      : score(select(allowed != 0 && index_in_row() <= last, any_score, -endless)),
        offset(select(max(score) == -endless, 0, max(score))),
        term(exp(select(score == offset, 0, score - offset))) {}  // also at plus infinity

  Value weight() const { return term * select(sum(term) == 0, 0, 1 / sum(term)); }
  Value log_sum() const { return offset + log(sum(term)); }

  static constexpr double endless = std::numeric_limits<double>::infinity();
  Value score, offset, term;
};

/// [..., L, S], in the compute dtype.
Tensor attention_weights(Backend& backend, const AttentionCall& attention, const Tensor& bias = {},
                         Destination log_sums = {}) {
  static const Formula last_seen = [](Value offset) { return index_in_row() + offset; };
  static const Formula plain = [](Value product, Value scale, Value allowed, Value last) {
    return AllowedSoftmax(product * scale, allowed, last).weight();
  };
  static const Formula full = [](Value product, Value scale, Value allowed, Value last,
                                 Value offset) {
    const AllowedSoftmax softmax(product * scale + offset, allowed, last);
    return Values{softmax.weight(), softmax.log_sum()};
  };
  const auto& [query, key, value, mask, scale, causal] = attention;
  const Tensor last = backend.empty({query.size(-2), 1}, DType::i64);
  run(backend, last_seen, {causal ? 0 : key.size(-2)}, {last}, {.along = 0});
  Tensor weights =
      backend.empty(query.shape().with(-1, key.size(-2)), compute_dtype(query.dtype()));
  matmul(backend, query, view::transpose(key), weights);
  const Operand allowed = mask.defined() ? Operand(mask) : Operand(1);
  if (bias.defined() || !log_sums.is_skipped()) {
    run(backend, full, {weights, scale, allowed, last, bias.defined() ? Operand(bias) : Operand(0)},
        {weights, log_sums}, {.along = -1});
  } else {
    run(backend, plain, {weights, scale, allowed, last}, {weights}, {.along = -1});
  }
  return weights;
}

}  // namespace

void Backend::attend(const AttentionCall& attention, const Tensor& y) {
  spool::matmul(*this, attention_weights(*this, attention), attention.value, y);
}

void Backend::attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                          Destination dkey, Destination dvalue) {
  const Tensor none;
  Backend::fused_attend_grad({attention, none, none, none}, dy, dquery, dkey, dvalue, {});
}

void Backend::fused_attend(const FusedAttentionCall& call) {
  spool::matmul(*this, attention_weights(*this, call.attention, call.bias, call.log_sums),
                call.attention.value, call.y);
}

void Backend::fused_attend_grad(const FusedAttentionCall& call, const Tensor& dy,
                                Destination dquery, Destination dkey, Destination dvalue,
                                Destination dbias) {
  static const Formula through_softmax = [](Value dweight, Value weight, Value scale) {
    return scale * weight * (dweight - sum(dweight * weight));
  };
  const AttentionCall& attention = call.attention;
  const Tensor weights = attention_weights(*this, attention, call.bias);
  const Tensor dweights = empty_like(weights);
  const Tensor dproducts = dbias.is_skipped() ? dweights : empty_like(weights);
  spool::matmul(*this, dy, view::transpose(attention.value), dweights);
  run(*this, through_softmax, {dweights, weights, attention.scale}, {dproducts}, {.along = -1});
  spool::matmul(*this, dproducts, attention.key, dquery);
  spool::matmul(*this, view::transpose(dproducts), attention.query, dkey);
  spool::matmul(*this, view::transpose(weights), dy, dvalue);
  if (!dbias.is_skipped())
    run(*this, through_softmax, {dweights, weights, 1}, {dbias}, {.along = -1});
}

}  // namespace spool
