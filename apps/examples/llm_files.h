#pragma once

// A model's folder as transformers writes it, and an adapter's as PEFT does.

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numbers>
#include <set>

#include "examples/llm.h"

namespace example {

using Json = nlohmann::json;
using Folder = std::filesystem::path;

/// What `use` makes of a JSON file, whose name is put before any error.
template <class Use>
auto from_json_file(const Folder& path, const Use& use) try {
  std::ifstream file(path);
  if (!file) fail("it cannot be opened");
  return use(Json::parse(file));
} catch (const std::exception& error) {
  fail("{}: {}", path.string(), error.what());
}

/// The files say null for what they leave out.
template <class T>
T setting(const Json& json, const char* key, const T& otherwise) {
  return json.contains(key) && !json[key].is_null() ? json[key].get<T>() : otherwise;
}

inline std::int64_t size_in(const Json& json, const char* key, std::int64_t otherwise = 0) {
  const std::int64_t size = setting(json, key, otherwise);
  if (size < 1 || size > 1 << 24) fail("{} is missing, or is no sensible size", key);
  return size;
}

/// Llama 3 stretches its context by slowing the slowest turns, and blends those in between.
inline std::vector<double> rotary_frequencies(const Json& json, std::int64_t head_width) {
  const Json rope = setting(json, "rope_parameters", setting(json, "rope_scaling", Json::object()));
  const std::string kind =
      setting(rope, "rope_type", setting<std::string>(rope, "type", "default"));
  if (kind != "default" && kind != "llama3") fail("the rope_type '{}' is not supported", kind);
  const double base = setting(rope, "rope_theta", setting(json, "rope_theta", 10'000.0));
  std::vector<double> frequencies;
  for (std::int64_t n = 0; n < head_width; n += 2) {
    double& frequency = frequencies.emplace_back(
        std::pow(base, -static_cast<double>(n) / static_cast<double>(head_width)));
    if (kind == "default") continue;
    const double context = rope.at("original_max_position_embeddings");
    const double few = rope.at("low_freq_factor");
    const double many = rope.at("high_freq_factor");
    const double turns = context * frequency / (2 * std::numbers::pi);
    frequency = std::lerp(frequency / rope.at("factor").get<double>(), frequency,
                          std::clamp((turns - few) / (many - few), 0.0, 1.0));
  }
  return frequencies;
}

inline LlamaConfig llama_config(const Json& json) {
  if (json.at("model_type") != "llama" ||
      setting<std::string>(json, "hidden_act", "silu") != "silu")
    fail("model_type must be llama, and hidden_act silu");
  LlamaConfig c{.vocabulary = size_in(json, "vocab_size"),
                .context = size_in(json, "max_position_embeddings"),
                .width = size_in(json, "hidden_size"),
                .inner_width = size_in(json, "intermediate_size"),
                .blocks = size_in(json, "num_hidden_layers"),
                .heads = size_in(json, "num_attention_heads"),
                .eps = setting(json, "rms_norm_eps", 1e-6),
                .is_tied = setting(json, "tie_word_embeddings", false)};
  c.key_heads = size_in(json, "num_key_value_heads", c.heads);
  c.head_width = size_in(json, "head_dim", c.width / c.heads);
  c.frequencies = rotary_frequencies(json, c.head_width);
  for (const Json& token : setting(json, "eos_token_id", Json::array()))
    c.end_tokens.push_back(token);
  const std::string stored = setting(json, "dtype", setting<std::string>(json, "torch_dtype", ""));
  if (stored == "bfloat16") c.dtype = DType::bf16;
  if (stored == "float16") c.dtype = DType::f16;
  return c;
}

/// By default in the dtype that the folder names.
inline Llama load_llama(const Folder& folder, std::optional<DType> dtype = {}) {
  LlamaConfig config = from_json_file(folder / "config.json", llama_config);
  config.dtype = dtype.value_or(config.dtype);
  std::set<std::string> shards = {"model.safetensors"};
  if (const Folder index = folder / "model.safetensors.index.json"; exists(index)) {
    shards = from_json_file(index, [](const Json& json) {
      return std::set<std::string>(json.at("weight_map").begin(), json.at("weight_map").end());
    });
  }

  Llama model(config);
  TensorMap missing = state_of(model);
  for (const std::string& shard : shards) {
    TensorMap held;
    for (const auto& [name, entry] : TensorFile(folder / shard).entries())
      held.insert(missing.extract(name));
    load(folder / shard, held, {.skip = {"*.inv_freq"}, .convert = true});
  }
  if (config.is_tied) missing.erase("lm_head.weight");
  if (!missing.empty()) fail("no file in {} has {}", folder.string(), missing.begin()->first);
  return model;
}

inline TensorMap adapter_of(Llama& model) {
  TensorMap tensors;
  for (const auto& [name, parameter] : Parameters(model))
    tensors["base_model.model." + name] = parameter;
  return tensors;
}

/// Gives LoRA's matrices to the queries and values of every block.
inline void add_adapter(Llama& model, std::int64_t rank) {
  for (LlamaBlock& block : model.blocks) {
    for (const char* name : {"self_attn.q_proj", "self_attn.v_proj"})
      block.projections.at(name).adapt(rank, 2 * static_cast<double>(rank));
  }
}

inline void save_adapter(const Folder& folder, Llama& model) {
  Json config = {{"peft_type", "LORA"}, {"task_type", "CAUSAL_LM"}};
  for (std::size_t n = 0; n < model.blocks.size(); ++n) {
    for (const auto& [name, projection] : model.blocks[n].projections) {
      if (!projection.lora_a.defined()) continue;
      config["r"] = projection.lora_a.size(0);
      config["lora_alpha"] = projection.scale * static_cast<double>(projection.lora_a.size(0));
      config["target_modules"].push_back(fmt::format("model.layers.{}.{}", n, name));
    }
  }
  save(folder / "adapter_model.safetensors", adapter_of(model));
  if (!(std::ofstream(folder / "adapter_config.json") << config.dump(2) << '\n' << std::flush))
    fail("cannot write adapter_config.json in {}", folder.string());
}

inline void load_adapter(const Folder& folder, Llama& model) {
  const auto [rank, alpha] = from_json_file(folder / "adapter_config.json", [](const Json& json) {
    if (setting(json, "use_rslora", false) ||
        !setting(json, "alpha_pattern", Json::object()).empty())
      fail("only plain LoRA is supported, without use_rslora or alpha_pattern");
    return std::pair(size_in(json, "r"), json.at("lora_alpha").get<double>());
  });
  const TensorFile file(folder / "adapter_model.safetensors");
  for (std::size_t n = 0; n < model.blocks.size(); ++n) {
    for (auto& [name, projection] : model.blocks[n].projections) {
      if (file.contains(fmt::format("base_model.model.model.layers.{}.{}.lora_A.weight", n, name)))
        projection.adapt(rank, alpha);
    }
  }
  load(file.path(), adapter_of(model), {.convert = true});
}

}  // namespace example
