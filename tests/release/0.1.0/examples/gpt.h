#pragma once

// GPT-2 (Radford and others 2019), under the names of Hugging Face's transformers.
// Shapes: B sequences of T tokens, and a width of D.

#include <spool/spool.h>

namespace example {

using namespace spool;

/// By default, a small model of bytes.
struct GptConfig {
  std::int64_t vocabulary = 256;
  std::int64_t context = 128;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t blocks = 4;
  double dropout = 0;
};

struct GptBlock {
  explicit GptBlock(const GptConfig& shared)
      : config(shared),
        ln_1(config.width),
        ln_2(config.width),
        qkv(config.width, 3 * config.width),
        mix(config.width, config.width),
        up(config.width, 4 * config.width),
        down(4 * config.width, config.width) {}

  /// `x` is [B, T, D], and `is_token` is [B, T].
  Tensor operator()(Tensor x, const Tensor& is_token) const {
    const Shape by_head = {x.size(0), x.size(1), 3 * config.heads, unknown};
    const std::vector<Tensor> parts =
        slice_channel(transpose(reshape(qkv(ln_1(x)), by_head), 1, 2), {.num_outputs = 3});
    const Tensor mixed = attention(parts[0], parts[1], parts[2],
                                   {.mask = reshape(is_token, {x.size(0), 1, 1, unknown}),
                                    .causal = true,
                                    .dropout = config.dropout});
    x = x + dropout(mix(flatten(transpose(mixed, 1, 2), 2)), {config.dropout});
    return x + dropout(down(gelu(up(ln_2(x)), {GeluApproximation::tanh})), {config.dropout});
  }

  void visit(Visitor& v) {
    v("ln_1", ln_1);
    v("attn.c_attn", qkv);
    v("attn.c_proj", mix);
    v("ln_2", ln_2);
    v("mlp.c_fc", up);
    v("mlp.c_proj", down);
  }

  GptConfig config;
  LayerNorm ln_1, ln_2;
  Linear qkv, mix, up, down;
};

struct Gpt {
  explicit Gpt(const GptConfig& shared)
      : config(shared),
        wte(config.vocabulary, config.width),
        wpe(config.context, config.width),
        ln_f(config.width),
        lm_head(config.width, 0, {.bias = false}) {
    for (const Embedding* table : {&wte, &wpe}) table->weight.assign(detach(table->weight) * 0.02);
    while (std::ssize(blocks) < config.blocks) blocks.emplace_back(config);
    lm_head.weight = wte.weight;
  }

  /// Token ids [B, T], where a negative one is padding -> logits [B, T, vocabulary]
  Tensor operator()(const Tensor& tokens) const {
    const Tensor is_token = tokens >= 0;
    const Tensor positions = maximum(cumsum(is_token, 1) - 1, 0);
    Tensor x = dropout(cast(wte(maximum(tokens, 0)) + wpe(positions), dtype), {config.dropout});
    for (const GptBlock& block : blocks) {
      const auto apply = [&block, is_token](const Tensor& input) { return block(input, is_token); };
      x = recomputes ? recompute(apply, x) : apply(x);
    }
    return cast(lm_head(ln_f(x)), DType::f32);
  }

  /// The sum over all tokens that follow a token, in nats.
  Tensor loss(const Tensor& tokens) const {
    const Tensor given = slice(tokens, {.axis = 1, .end = -1});
    const Tensor next = where(minimum(given, slice(tokens, {.axis = 1, .start = 1})) >= 0,
                              slice(tokens, {.axis = 1, .start = 1}), -100);
    return cross_entropy(reshape((*this)(given), {unknown, config.vocabulary}), flatten(next),
                         {.reduction = Reduction::sum});
  }

  void visit(Visitor& v) {
    v("wte", wte);
    v("wpe", wpe);
    v("h", blocks);
    v("ln_f", ln_f);
    v("lm_head", lm_head);
  }

  GptConfig config;
  Embedding wte, wpe;
  std::vector<GptBlock> blocks;
  LayerNorm ln_f;
  Linear lm_head;
  DType dtype = DType::f32;  ///< of the activations; the weights stay f32
  bool recomputes = false;   ///< keeps only each block's input for backward
};

/// How transformers' files differ: they have a prefix, a stored causal mask, and weights of
/// [in, out].
inline const LoadOptions from_transformers = {.rename = {{"transformer.", ""}},
                                              .skip = {"*.attn.bias", "*.attn.masked_bias"},
                                              .transpose = {"*.c_*.weight"},
                                              .convert = true};

/// A model of the sizes that the file has. One from transformers has 64 numbers to a head, and one
/// from `save_gpt2` says how many heads it has.
inline Gpt load_gpt2(const std::string& path) {
  const TensorFile file(path);
  const std::string prefix = file.contains("wte.weight") ? "" : "transformer.";
  const auto table = [&](const std::string& name) {
    const auto found = file.entries().find(prefix + name);
    if (found == file.entries().end() || found->second.sizes.size() != 2)
      fail("{} is not a GPT-2: it has no table {}", path, name);
    return found->second.sizes;
  };
  const std::int64_t width = table("wte.weight")[1];
  GptConfig config{table("wte.weight")[0],
                   table("wpe.weight")[0],
                   width,
                   std::max<std::int64_t>(width / 64, 1),
                   0,
                   0.1};
  while (file.contains(fmt::format("{}h.{}.ln_1.weight", prefix, config.blocks))) ++config.blocks;
  const bool is_ours = file.contains("heads");
  if (is_ours)
    config.heads = std::clamp<std::int64_t>(file.read("heads").item<std::int64_t>(), 1, width);
  Gpt model(config);
  load(path, model, is_ours ? LoadOptions{.skip = {"heads"}} : from_transformers);
  return model;
}

inline void save_gpt2(const std::string& path, Gpt& model) {
  TensorMap tensors = state_of(model);
  tensors.erase("lm_head.weight");
  tensors["heads"] = from_values({model.config.heads});
  save(path, tensors);
}

}  // namespace example
