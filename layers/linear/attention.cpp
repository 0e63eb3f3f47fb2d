// query [..., L, D], key [..., S, D], value [..., S, E], mask [..., L, S] -> output [..., L, E]
//
//   y = softmax(query key^T scale + bias, over the keys that are allowed) value

#include <algorithm>
#include <cmath>

#include "spool/core/runtime/create.h"
#include "spool/core/runtime/mode.h"
#include "spool/layers/authoring.h"
#include "spool/layers/composing.h"
#include "spool/layers/linear.h"
#include "spool/layers/normalization.h"
#include "spool/layers/shape.h"

namespace spool {
namespace {

/// The shape of the weights, after refusing inputs that do not fit each other.
Shape checked_weights(const Shape& query, const Shape& key, const Shape& value,
                      const Tensor& mask) {
  if (query.rank() < 2 || key.rank() < 2 || value.rank() < 2 || query[-1] != key[-1] ||
      key[-2] != value[-2]) {
    fail("query, key and value must be [..., L, D], [..., S, D] and [..., S, E], not {}, {} and {}",
         query, key, value);
  }
  if (!can_broadcast(query.before(-2), key.before(-2)) ||
      !can_broadcast(broadcast_shapes(query.before(-2), key.before(-2)), value.before(-2))) {
    fail("the leading axes of {}, {} and {} do not broadcast", query, key, value);
  }
  const Shape weights = broadcast_shapes(query.with(-1, 1), key.with(-2, 1).with(-1, key[-2]));
  if (mask.defined() && (mask.dtype() != DType::boolean || !broadcasts_to(mask.shape(), weights))) {
    fail("the mask must be bool and broadcast to {}, not {}{}", weights, mask.dtype(),
         mask.shape());
  }
  return weights;
}

void check_bias(const Tensor& bias, const Shape& weights) {
  if (is_floating(bias.dtype()) && broadcasts_to(bias.shape(), weights)) return;
  fail("the bias must be floating and broadcast to {}, not {}{}", weights, bias.dtype(),
       bias.shape());
}

double default_scale(const Tensor& query) {
  return 1 / std::sqrt(std::max<std::int64_t>(query.size(-1), 1));
}

struct AttentionLayer {
  static constexpr LayerInfo info = {
      .name = "attention",
      .description =
          "softmax(query key^T scale) value, for query [..., L, D], key [..., S, D] and value "
          "[..., S, E]. The bool mask [..., L, S] is true where a query may see a key, and a query "
          "that sees none gets zeros. Leading axes broadcast.",
      .inputs = {"query", "key", "value", Port("mask").constant().optional()},
      .resources = {.workspace = true},
  };
  bool causal = false;
  double scale = 0;
  void declare(Fields& f) {
    f("causal", causal, "Whether query i sees only the keys up to i.");
    f("scale", scale, "The factor of the products; 0 for 1 / sqrt(D).");
  }

  /// Whether the call is one of `BiasedAttentionLayer`, which shares this code.
  template <class Context>
  static bool has_bias(const Context& c) {
    return c.input_count() > 4;
  }

  void infer(Inference& c) const {
    const Tensor& query = c.input(0);
    const Shape& value = c.input(2).shape();
    const Shape weights = checked_weights(query.shape(), c.input(1).shape(), value, c.input(3));
    const Shape y = broadcast_shapes(weights.with(-1, 1), value.with(-2, 1));
    // Heads that were cut out of one row go back into one without a copy.
    const bool keeps_order = query.shape().before(-1) == y.before(-1) && query.strides()[-1] == 1 &&
                             std::ranges::count(query.strides(), 0) == 0;
    // Scores of a half type are computed in f32, so their bias may be in f32 too.
    const bool has_wide_bias =
        has_bias(c) && is_half(query.dtype()) && c.input(4).dtype() == DType::f32;
    for (int n = 1; has_wide_bias && n <= 2; ++n) c.expect_dtype(n, query.dtype());
    const DType dtype = has_wide_bias ? query.dtype() : c.floating_dtype();
    if (has_bias(c)) check_bias(c.input(4), weights);
    c.output(y, dtype, keeps_order ? query.strides() : contiguous_strides(y));
  }

  void solve(Solving& c) const {
    Shape& query = c.input(0, 2);
    Shape& key = c.input(1, 2);
    Shape& value = c.input(2, 2);
    Shape& y = c.output(0, std::max({query.rank(), key.rank(), value.rank()}));
    c.same(query[-1], key[-1]);
    c.same(key[-2], value[-2]);
    c.same(query[-2], y[-2]);
    c.same(value[-1], y[-1]);
    c.broadcast(y, {&query, &key, &value}, 2);
  }

  void keep(Keep& keep) const { keep.inputs(); }

  /// Calls `body(attention)` with the inputs broadcast to the leading sizes of `y`.
  template <class Context, class Body>
  void with_inputs(Context& c, const Shape& y, const Body& body) const {
    const auto spread = [&](const Tensor& x, std::int64_t rows, std::int64_t columns) {
      return view::broadcast(x, y.with(-2, rows).with(-1, columns));
    };
    const std::int64_t keys = c.input(1).size(-2);
    Tensor query = c.input(0);
    Tensor key = c.input(1);
    // Without features, all products are 0.
    if (query.size(-1) == 0) {
      query = key = c.workspace({}, query.dtype());
      c.copy(0, query);
    }
    const std::int64_t depth = std::max<std::int64_t>(c.input(0).size(-1), 1);
    body(AttentionCall{spread(query, y[-2], depth), spread(key, keys, depth),
                       spread(c.input(2), keys, y[-1]),
                       c.input(3).defined() ? spread(c.input(3), y[-2], keys) : Tensor(),
                       scale != 0 ? scale : default_scale(c.input(0)), causal});
  }

  template <class Context>
  static bool is_fused(const Context& c) {
    return has_bias(c) || c.backend().prefers_fused_calls();
  }

  template <class Context>
  static Tensor spread_bias(const Context& c, const Shape& y) {
    return has_bias(c) ? view::broadcast(c.input(4), y.with(-1, c.input(1).size(-2))) : Tensor();
  }

  void forward(Forward& c) const {
    const Tensor& y = c.output();
    if (y.count() == 0 || c.input(1).size(-2) == 0) return c.copy(0, y);
    with_inputs(c, y.shape(), [&](const AttentionCall& attention) {
      if (!is_fused(c)) return c.backend().attend(attention, y);
      const Tensor log_sums = c.stash(y.shape().with(-1, 1), compute_dtype(y.dtype()));
      c.backend().fused_attend({attention, spread_bias(c, y.shape()), y, log_sums});
      c.stash(y);
    });
  }

  /// Of the query, the key, the value and the bias.
  using Gradients = std::array<Destination, 4>;

  void backward(Backward& c) const {
    const Tensor& dy = c.output_grad();
    const Gradients given = {c.input_grad(0), c.input_grad(1), c.input_grad(2),
                             has_bias(c) ? c.input_grad(4) : Destination()};
    const bool is_empty = dy.count() == 0 || c.input(1).size(-2) == 0;
    for (const Destination& target : given) {
      if (is_empty && target.request() == Request::write) c.copy(0, target);
    }
    if (is_empty) return;
    with_inputs(c, dy.shape(), [&](const AttentionCall& attention) {
      (is_fused(c) ? fused_backward : plain_backward)(c, attention, dy, given);
    });
  }

  static void fused_backward(Backward& c, const AttentionCall& attention, const Tensor& dy,
                             const Gradients& given) {
    Gradients targets;
    std::array<Tensor, 4> views;  // with all the leading axes
    for (std::size_t n = 0; n < given.size(); ++n) {
      if (given[n].is_skipped() || given[n].tensor().count() == 0) continue;
      views[n] = given[n].tensor();
      while (views[n].rank() < dy.rank()) views[n] = view::unsqueeze(views[n], 0);
      targets[n] = given[n].with(views[n]);
    }
    c.backend().fused_attend_grad(
        {attention, spread_bias(c, dy.shape()), c.stashed(1), c.stashed(0)}, dy, targets[0],
        targets[1], targets[2], targets[3]);
  }

  /// The backend gives all three gradients, and one for each item of a broadcast input.
  static void plain_backward(Backward& c, const AttentionCall& attention, const Tensor& dy,
                             const Gradients& given) {
    const std::array inputs = {&attention.query, &attention.key, &attention.value};
    Gradients targets = given;
    std::array<Tensor, 3> spare;
    for (std::size_t n = 0; n < spare.size(); ++n) {
      if (!given[n].is_skipped() && given[n].tensor().shape() == inputs[n]->shape()) continue;
      spare[n] = c.workspace(inputs[n]->shape(), compute_dtype(dy.dtype()));
      targets[n] = spare[n];
    }
    c.backend().attend_grad(attention, dy, targets[0], targets[1], targets[2]);
    for (std::size_t n = 0; n < spare.size(); ++n) {
      if (spare[n].defined() && given[n].tensor().count() > 0) c.copy(spare[n], given[n]);
    }
  }
};

struct BiasedAttentionLayer : AttentionLayer {
  static constexpr LayerInfo info = {
      .name = "biased_attention",
      .description =
          "As attention, with a bias [..., L, S] that is added to the scaled products. It has the "
          "dtype of the query, or f32 if that is a half type.",
      .inputs = {"query", "key", "value", Port("mask").constant().optional(), "bias"},
      .resources = {.workspace = true},
  };
};

const Registration<AttentionLayer> attention_layer;
const Registration<BiasedAttentionLayer> biased_attention_layer;

/// The mask of `options`, narrowed to the keys that their `causal` lets each query see.
Tensor allowed_keys(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  if (!options.causal) return options.mask;
  const std::int64_t offset = std::clamp(options.causal_offset, -query.size(-2), key.size(-2));
  const Tensor is_earlier = detail::positions(key.size(-2), key) <=
                            unsqueeze(detail::positions(query.size(-2), query) + offset, 1);
  return options.mask.defined() ? options.mask & is_earlier : is_earlier;
}

/// Layer by layer, for dropout, which needs the weights as a tensor, and for a scale of 0.
Tensor attention_by_layers(const Tensor& query, const Tensor& key, const Tensor& value,
                           const AttentionOptions& options) try {
  const Shape weights = checked_weights(query.shape(), key.shape(), value.shape(), options.mask);
  Tensor scores = matmul(query * options.scale.value_or(default_scale(query)), transpose(key));
  if (const Tensor& bias = options.bias; bias.defined()) {
    check_bias(bias, weights);
    scores = std::move(scores) + cast(bias, query.dtype());
  }
  const Tensor allowed = allowed_keys(query, key, options);
  if (allowed.defined())
    scores = where(allowed, std::move(scores), -std::numeric_limits<double>::infinity());
  return matmul(dropout(softmax(std::move(scores)), {.p = options.dropout}), value);
} catch (const Error& error) {
  fail("attention: {}", error.what());
}

/// Gives the query's heads two axes, [groups, heads in a group], so that the keys broadcast.
Tensor attention_by_groups(const Tensor& query, const Tensor& key, const Tensor& value,
                           AttentionOptions options) {
  if (query.rank() < 3 || key.rank() < 3 || value.rank() < 3 || key.size(-3) != value.size(-3) ||
      key.size(-3) == 0 || query.size(-3) % key.size(-3) != 0) {
    fail(
        "attention: the heads of key {} and value {}, on axis -3, must be as many, and divide "
        "those of query {}",
        key.shape(), value.shape(), query.shape());
  }
  const std::int64_t heads = query.size(-3);
  const std::int64_t groups = key.size(-3);
  const auto by_group = [&](const Tensor& x) {
    if (x.rank() < 3) return x;
    if (x.size(-3) == 1) return unsqueeze(x, -3);
    if (x.size(-3) != heads) fail("attention: {} does not broadcast to {} heads", x.shape(), heads);
    return reshape(x, x.shape().with(-3, heads / groups).inserted(x.rank() - 3, groups));
  };
  options.grouped = false;
  options.mask = by_group(options.mask);
  options.bias = by_group(options.bias);
  const Tensor y = attention(by_group(query), unsqueeze(key, -3), unsqueeze(value, -3), options);
  return reshape(y, y.shape().without(-4).with(-3, heads));
}

}  // namespace

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  if (options.grouped) return attention_by_groups(query, key, value, options);
  if (options.causal_offset != 0) {
    if (!options.causal) fail("attention: causal_offset means nothing without causal");
    detail::named("attention", [&] {
      return checked_weights(query.shape(), key.shape(), value.shape(), options.mask);
    });
    AttentionOptions masked = options;
    masked.mask = allowed_keys(query, key, options);
    masked.causal = false;
    masked.causal_offset = 0;
    return attention(query, key, value, masked);
  }
  const bool is_valid = options.dropout >= 0 && options.dropout < 1;  // or `dropout` refuses it
  const bool drops = options.dropout != 0 && (current_mode() == Mode::training || !is_valid);
  const DType dtype = query.dtype();
  const bool has_one_dtype = key.dtype() == dtype && value.dtype() == dtype;
  if (!drops && options.scale != 0.0) {
    const AttentionLayer layer{options.causal, options.scale.value_or(0)};
    const Tensor& bias = options.bias;
    if (!bias.defined()) return call(AttentionLayer(layer), {query, key, value, options.mask});
    if (has_one_dtype && is_floating(dtype)) {
      detail::named("attention", [&] {
        const Shape weights =
            checked_weights(query.shape(), key.shape(), value.shape(), options.mask);
        check_bias(bias, weights);
        return weights;
      });
      return call(BiasedAttentionLayer{layer},
                  {query, key, value, options.mask,
                   bias.dtype() == dtype ? bias : cast(bias, compute_dtype(dtype))});
    }
  }
  if (!is_half(dtype) || !has_one_dtype) return attention_by_layers(query, key, value, options);
  // A half type is too coarse for the scores, whose errors the exponential magnifies.
  const std::array wide = {cast(query, DType::f32), cast(key, DType::f32), cast(value, DType::f32)};
  return cast(attention_by_layers(wide[0], wide[1], wide[2], options), dtype);
}

}  // namespace spool
