#pragma once

// Llama (Touvron and others 2023) under the names of Hugging Face's transformers, with LoRA (Hu and
// others 2021). Shapes: B sequences of T tokens, H heads of D numbers, and S positions in a cache.

#include <spool/spool.h>

namespace example {

using namespace spool;

struct LlamaConfig {
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;
  std::int64_t blocks = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;  ///< each serves a run of the heads
  std::int64_t head_width = 0;
  double eps = 0;
  bool is_tied = false;                    ///< the embedding also gives the logits
  std::vector<double> frequencies{};       ///< [D / 2], in radians for each position
  std::vector<std::int64_t> end_tokens{};  ///< that end a text
  DType dtype = DType::f32;                ///< of the weights and activations
};

/// y = x (W + scale B A)^T. W is a plain tensor, and so a constant; A and B are there only once it
/// has been adapted.
struct Projection {
  Projection(std::int64_t inputs, std::int64_t outputs, DType dtype)
      : weight(empty({outputs, inputs}, {dtype})) {}

  /// B starts at 0, so that nothing changes yet.
  void adapt(std::int64_t rank, double alpha) {
    lora_a = Linear(weight.size(1), rank, {.bias = false}).weight;
    lora_b = Parameter(zeros({weight.size(0), rank}));
    scale = alpha / static_cast<double>(rank);
  }

  Tensor operator()(const Tensor& x) const {
    Tensor y = linear(x, weight);
    if (!lora_a.defined()) return y;
    return cast(y + scale * linear(linear(cast(x, DType::f32), lora_a), lora_b), x.dtype());
  }

  void visit(Visitor& v) {
    v("weight", weight);
    v("lora_A.weight", lora_a);
    v("lora_B.weight", lora_b);
  }

  Tensor weight;
  Parameter lora_a, lora_b;
  double scale = 0;
};

/// What one block remembers of the tokens so far. Both are [B, key heads, S, D].
struct KeysAndValues {
  Tensor keys, values;
};

/// What all blocks need to know of where their T tokens stand.
struct Places {
  Tensor positions;       ///< [T]
  Tensor cosines, sines;  ///< [T, D / 2]
  Tensor mask;            ///< [T, positions of the cache to look at], or undefined without a cache

  /// Turns features i and i + D / 2 of `x` [B, H, T, D] by each token's angles.
  Tensor rotated(const Tensor& x) const {
    const std::vector<Tensor> halves = slice_channel(x, {.num_outputs = 2, .axis = 3});
    const Tensor& a = halves[0];
    const Tensor& b = halves[1];
    return cast(concat({a * cosines - b * sines, a * sines + b * cosines}, 3), x.dtype());
  }
};

struct LlamaBlock {
  explicit LlamaBlock(const LlamaConfig& c)
      : head_width(c.head_width),
        eps(c.eps),
        attention_norm(empty({c.width}, {c.dtype})),
        mlp_norm(empty({c.width}, {c.dtype})),
        projections{{"self_attn.q_proj", {c.width, c.heads * c.head_width, c.dtype}},
                    {"self_attn.k_proj", {c.width, c.key_heads * c.head_width, c.dtype}},
                    {"self_attn.v_proj", {c.width, c.key_heads * c.head_width, c.dtype}},
                    {"self_attn.o_proj", {c.heads * c.head_width, c.width, c.dtype}},
                    {"mlp.gate_proj", {c.width, c.inner_width, c.dtype}},
                    {"mlp.up_proj", {c.width, c.inner_width, c.dtype}},
                    {"mlp.down_proj", {c.inner_width, c.width, c.dtype}}} {}

  /// `x` is [B, T, width]. If there is a `cache`, the tokens are added to it and look back at it.
  Tensor operator()(Tensor x, const Places& places, const KeysAndValues* cache) const {
    x = x + attend(rms_norm(x, attention_norm, {.eps = eps}), places, cache);
    const Tensor z = rms_norm(x, mlp_norm, {.eps = eps});
    return x +
           project("mlp.down_proj", silu(project("mlp.gate_proj", z)) * project("mlp.up_proj", z));
  }

  Tensor attend(const Tensor& x, const Places& places, const KeysAndValues* cache) const {
    const auto by_head = [&](std::string_view name) {
      return transpose(reshape(project(name, x), {x.size(0), x.size(1), unknown, head_width}), 1,
                       2);
    };
    const Tensor queries = places.rotated(by_head("self_attn.q_proj"));
    Tensor keys = places.rotated(by_head("self_attn.k_proj"));
    Tensor values = by_head("self_attn.v_proj");
    if (cache != nullptr) {
      index_assign(cache->keys, 2, places.positions, keys);
      index_assign(cache->values, 2, places.positions, values);
      keys = slice(cache->keys, {.axis = 2, .end = places.mask.size(1)});
      values = slice(cache->values, {.axis = 2, .end = places.mask.size(1)});
    }
    const Tensor mixed = attention(
        queries, keys, values, {.mask = places.mask, .causal = cache == nullptr, .grouped = true});
    return project("self_attn.o_proj", flatten(transpose(mixed, 1, 2), 2));
  }

  Tensor project(std::string_view name, const Tensor& x) const {
    return projections.find(name)->second(x);
  }

  void visit(Visitor& v) {
    v("input_layernorm.weight", attention_norm);
    v("post_attention_layernorm.weight", mlp_norm);
    for (auto& [name, projection] : projections) v(name, projection);
  }

  std::int64_t head_width;
  double eps;
  Tensor attention_norm, mlp_norm;
  std::map<std::string, Projection, std::less<>> projections;
};

/// Its weights have no values until they are loaded.
struct Llama {
  using Cache = std::vector<KeysAndValues>;

  explicit Llama(const LlamaConfig& c)
      : config(c),
        frequencies(from_values(c.frequencies)),
        table(empty({c.vocabulary, c.width}, {c.dtype})),
        norm(empty({c.width}, {c.dtype})),
        head(c.is_tied ? table : empty(table.shape(), {c.dtype})) {
    while (std::ssize(blocks) < c.blocks) blocks.emplace_back(c);
  }

  /// Token ids [B, T] -> logits [B, T, vocabulary]
  Tensor operator()(const Tensor& tokens) const {
    const Places places = places_at(arange(tokens.size(1)));
    Tensor x = embedding(tokens, table);
    for (const LlamaBlock& block : blocks) x = block(x, places, nullptr);
    return logits_of(x);
  }

  /// The mean over all tokens but the first, in nats.
  Tensor loss(const Tensor& tokens) const {
    const Tensor logits = (*this)(slice(tokens, {.axis = 1, .end = -1}));
    return cross_entropy(reshape(logits, {unknown, config.vocabulary}),
                         flatten(slice(tokens, {.axis = 1, .start = 1})));
  }

  Cache make_cache(std::int64_t length) const {
    const Shape shape = {1, config.key_heads, length, config.head_width};
    Cache cache(blocks.size());
    for (KeysAndValues& each : cache)
      each = {zeros(shape, {config.dtype}), zeros(shape, {config.dtype})};
    return cache;
  }

  /// Adds `tokens` [T] to the cache at `positions` [T], and gives the logits [vocabulary] of the
  /// token after them. It looks at the cache's first `reach` positions, which must include these.
  Tensor extend(const Cache& cache, const Tensor& tokens, const Tensor& positions,
                std::int64_t reach) const {
    Places places = places_at(positions);
    places.mask = arange(reach) <= unsqueeze(positions, 1);
    Tensor x = embedding(unsqueeze(tokens, 0), table);
    for (std::size_t n = 0; n < blocks.size(); ++n) x = blocks[n](x, places, &cache[n]);
    return logits_of(x[0][-1]);
  }

  Places places_at(const Tensor& positions) const {
    const Tensor angles = unsqueeze(positions, 1) * frequencies;  // in f64
    return {positions, cast(cos(angles), DType::f32), cast(sin(angles), DType::f32), {}};
  }

  Tensor logits_of(const Tensor& x) const {
    return cast(linear(rms_norm(x, norm, {.eps = config.eps}), head), DType::f32);
  }

  void visit(Visitor& v) {
    v("model.embed_tokens.weight", table);
    v("model.layers", blocks);
    v("model.norm.weight", norm);
    v("lm_head.weight", head);
  }

  LlamaConfig config;
  Tensor frequencies, table, norm, head;
  std::vector<LlamaBlock> blocks;
};

}  // namespace example
