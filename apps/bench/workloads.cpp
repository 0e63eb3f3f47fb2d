#include "bench/workloads.h"

#include <cmath>

#include "ntm/machine.h"

namespace bench {
namespace {

/// 784-256-128-10 with ReLU, batch 128.
Loss mlp(Inputs& inputs) {
  const Linear first = inputs.linear("fc0", 784, 256);
  const Linear second = inputs.linear("fc1", 256, 128);
  const Linear last = inputs.linear("fc2", 128, 10);
  const Tensor x = inputs.batch("x", uniform({128, 784}));
  const Tensor label = inputs.batch("label", random_integers({128}, 0, 10));
  return [=] { return cross_entropy(last(relu(second(relu(first(x))))), label); };
}

/// Two 3x3 convolutions (32, 64) with 2x2 max pooling and ReLU, then 128, 10; batch 64.
Loss cnn(Inputs& inputs) {
  const auto block = [&](const std::string& name, std::int64_t channels, std::int64_t outputs) {
    const double scale = 1 / std::sqrt(9 * channels);
    const Parameter weight = inputs.parameter(name + ".weight", {outputs, channels, 3, 3}, scale);
    const Parameter bias = inputs.parameter(name + ".bias", {outputs}, scale);
    return [=](const Tensor& x) {
      return relu(max_pool2d(conv2d(x, weight, bias, {.padding = 1}), {.kernel_size = 2}));
    };
  };
  const auto first = block("conv0", 1, 32);
  const auto second = block("conv1", 32, 64);
  const Linear hidden = inputs.linear("fc0", 3136, 128);
  const Linear last = inputs.linear("fc1", 128, 10);
  const Tensor x = inputs.batch("x", uniform({64, 1, 28, 28}));
  const Tensor label = inputs.batch("label", random_integers({64}, 0, 10));
  return [=] { return cross_entropy(last(relu(hidden(flatten(second(first(x)), 1)))), label); };
}

/// Compact bilinear pooling, then a classifier. The features [B, P, C] are a parameter, so the
/// gradient goes back through the sketch.
Loss sketch(Inputs& inputs, const Shape& shape, std::int64_t buckets, std::int64_t classes) {
  const Parameter features = inputs.parameter("features", shape, 0.5, 0.5);
  const Linear classify = inputs.linear("fc", buckets, classes);
  CompactBilinear pool(shape[2], shape[2], buckets);
  for (const auto& [name, table] : state_of(pool)) table.assign(inputs.batch(name, table));
  const Tensor label = inputs.batch("label", random_integers({shape[0]}, 0, classes));
  return [=] {
    const Tensor z = signed_sqrt(pool(features, features));
    return cross_entropy(classify(z / maximum(norm(z, {.axis = 1, .keepdims = true}), 1e-12)),
                         label);
  };
}

/// GPT-2 of 124M weights. Its vocabulary is padded to a multiple of 128, as is usual on a GPU.
Loss gpt2(Inputs& inputs) {
  return gpt(inputs, {.batch = inputs.batch_size.value_or(8),
                      .tokens = 1024,
                      .width = 768,
                      .heads = 12,
                      .blocks = 12,
                      .vocabulary = 50'304,
                      .dtype = DType::bf16});
}

Loss resnet18(Inputs& inputs) {
  return resnet(inputs, {.batch = inputs.batch_size.value_or(128),
                         .side = 224,
                         .classes = 1000,
                         .dtype = DType::bf16});
}

}  // namespace

Loss chain(Inputs& inputs, std::int64_t length) {
  const Parameter a = inputs.parameter("a", {16}, 0.1, 1);
  const Parameter b = inputs.parameter("b", {16}, 0.1);
  const Tensor start = inputs.batch("x", normal({16}));
  return [=] {
    Tensor x = start;
    for (std::int64_t n = 0; n < length; ++n) x = tanh(x * a + b);
    return sum(x);
  };
}

Loss copying(Inputs& inputs, std::int64_t batch, std::int64_t length) {
  constexpr std::int64_t bits = 8;
  ntm::Machine machine(bits + 1, bits, {.shifts = ntm::Shifts::softmax});
  inputs.adopt(machine);
  const Tensor target =
      inputs.batch("target", random_integers({length, batch, bits}, 0, 2, {DType::f32}));
  const Tensor made_up = zeros({2 * length + 1, batch, bits + 1});
  slice(slice(made_up, {.end = length}), {.axis = 2, .end = bits}).assign(target);
  select(select(made_up, 0, length), 1, bits).assign(ones({}));
  const Tensor x = inputs.batch("inputs", made_up);
  return [=] {
    return binary_cross_entropy_with_logits(slice(machine(x), {.start = length + 1}), target);
  };
}

std::span<const Workload> workloads() {
  static constexpr std::array all = std::to_array<Workload>({
      {"chain", [](Inputs& inputs) { return chain(inputs, 1000); }},
      {"ntm-1", [](Inputs& inputs) { return copying(inputs, 1, 20); }},
      {"ntm-32", [](Inputs& inputs) { return copying(inputs, 32, 20); }},
      {"mlp", mlp},
      {"pinn", pinn},
      {"per-sample", per_sample},
      {"cnn", cnn},
      {"unet", unet},
      {"graph", graph},
      {"topk", top_50},
      {"sketch-image", [](Inputs& inputs) { return sketch(inputs, {16, 49, 512}, 8192, 200); }},
      {"sketch-vector", [](Inputs& inputs) { return sketch(inputs, {64, 1, 2048}, 16000, 10); }},
      {"gpt", [](Inputs& inputs) { return gpt(inputs, {}); }},
      {"recommender", recommender},
      {"gaussian-process", gaussian_process},
      {"wide-mlp", wide_mlp},
      {"lstm", lstm},
      {"siren", siren},
      {"mobilenet", mobilenet},
      {"resnet", [](Inputs& inputs) { return resnet(inputs, {}); }},
      {"wide-gpt",
       [](Inputs& inputs) {
         return gpt(inputs, {.batch = 4, .tokens = 256, .width = 512, .heads = 8});
       }},
      {.name = "gpt2", .make = gpt2, .is_for_gpus = true},
      {.name = "resnet18", .make = resnet18, .is_for_gpus = true},
  });
  return all;
}

}  // namespace bench
