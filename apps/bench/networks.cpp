// Well-known networks, at sizes where the time goes into products and convolutions.

#include <cmath>

#include "bench/workloads.h"
#include "examples/resnet.h"

namespace bench {

Loss wide_mlp(Inputs& inputs) {
  const Linear first = inputs.linear("fc0", 768, 3072);
  const Linear second = inputs.linear("fc1", 3072, 3072);
  const Linear last = inputs.linear("fc2", 3072, 10);
  const Tensor x = inputs.batch("x", uniform({384, 768}));
  const Tensor label = inputs.batch("label", random_integers({384}, 0, 10));
  return [=] { return cross_entropy(last(gelu(second(gelu(first(x))))), label); };
}

Loss lstm(Inputs& inputs) {
  constexpr std::int64_t steps = 50, batch = 16, features = 128, hidden = 512, classes = 128;
  Lstm recur(features, hidden, {.layers = 2});
  inputs.adopt(recur);
  const Linear classify = inputs.linear("fc", hidden, classes);
  const Tensor x = inputs.batch("x", normal({steps, batch, features}));
  const Tensor label = inputs.batch("label", random_integers({steps * batch}, 0, classes));
  return [=] {
    return cross_entropy(classify(reshape(recur(x).output, {steps * batch, hidden})), label);
  };
}

Loss siren(Inputs& inputs) {
  constexpr std::int64_t points = 16'384, width = 64;
  constexpr double frequency = 30;
  std::vector<Linear> layers = {inputs.linear("fc0", 2, width)};
  for (int n = 1; n < 4; ++n) {
    layers.push_back(
        inputs.linear(fmt::format("fc{}", n), width, width, std::sqrt(6.0 / width) / frequency));
  }
  const Linear last = inputs.linear("fc4", width, 1);
  const Tensor place = inputs.batch("x", uniform({points, 2}, -1, 1));
  const Tensor target = inputs.batch("target", uniform({points, 1}));
  return [=] {
    Tensor x = place;
    for (const Linear& layer : layers) x = sin(frequency * layer(x));
    return mse_loss(last(x), target);
  };
}

Loss mobilenet(Inputs& inputs) {
  inputs.allow_for_kinks();
  using Function = std::function<Tensor(const Tensor&)>;
  const auto normalized = [&](const std::string& name, const Shape& shape,
                              const Conv2dOptions& options, const Tensor& shift) -> Function {
    const double scale = 1 / std::sqrt(shape.count() / shape[0]);
    const Parameter weight = inputs.parameter(name + ".weight", shape, scale);
    const Parameter gain = inputs.parameter(name + ".gain", {shape[0]}, 0.1, 1);
    return [=, mean = zeros({shape[0]}), variance = ones({shape[0]})](const Tensor& x) {
      return batch_norm(conv2d(x, weight, {}, options), gain, shift, mean, variance);
    };
  };
  const auto unit = [&](const std::string& name, const Shape& shape,
                        const Conv2dOptions& options) -> Function {
    const Function inner =
        normalized(name, shape, options, inputs.parameter(name + ".shift", {shape[0]}, 0.5));
    return [=](const Tensor& x) { return clamp(inner(x), {.min = 0, .max = 6}); };
  };
  std::vector layers = {unit("stem", {16, 3, 3, 3}, {.padding = 1})};
  std::int64_t channels = 16;
  for (const std::int64_t outputs : {24, 24, 32, 32, 64, 64}) {
    const std::string name = fmt::format("block{}", layers.size() - 1);
    const std::int64_t wide = 6 * channels, stride = outputs == channels ? 1 : 2;
    const Function expand = unit(name + ".expand", {wide, channels, 1, 1}, {});
    const Function filter =
        unit(name + ".filter", {wide, 1, 3, 3}, {.stride = stride, .padding = 1, .groups = wide});
    // Its shift is not learned, since the next norm would take that away again.
    const Function project =
        normalized(name + ".project", {outputs, wide, 1, 1}, {}, zeros({outputs}));
    layers.emplace_back([=](const Tensor& x) {
      const Tensor y = project(filter(expand(x)));
      return stride == 1 ? x + y : y;
    });
    channels = outputs;
  }
  layers.push_back(unit("head", {256, channels, 1, 1}, {}));
  const Linear classify = inputs.linear("fc", 256, 10);
  const Tensor images = inputs.batch("x", normal({32, 3, 32, 32}));
  const Tensor label = inputs.batch("label", random_integers({32}, 0, 10));
  return [=] {
    Tensor x = images;
    for (const Function& layer : layers) x = layer(x);
    return cross_entropy(classify(flatten(adaptive_avg_pool2d(x, 1), 1)), label);
  };
}

Loss resnet(Inputs& inputs, const ResNetSizes& sizes) {
  inputs.allow_for_kinks();
  example::ResNet18 net(sizes.classes);
  inputs.adopt(net);
  const Tensor x =
      cast(inputs.batch("x", normal({sizes.batch, 3, sizes.side, sizes.side})), sizes.dtype);
  const Tensor label = inputs.batch("label", random_integers({sizes.batch}, 0, sizes.classes));
  return [=] { return cross_entropy(net(x), label); };
}

Loss gpt(Inputs& inputs, const GptSizes& sizes) {
  const std::int64_t width = sizes.width;
  const auto normalization = [&](const std::string& name) {
    LayerNorm norm(width);
    norm.weight = inputs.parameter(name + ".weight", {width}, 0.1, 1);
    norm.bias = inputs.parameter(name + ".bias", {width}, 0.1);
    return norm;
  };
  const auto block = [&](const std::string& name) {
    const LayerNorm first_norm = normalization(name + ".norm0");
    const LayerNorm second_norm = normalization(name + ".norm1");
    const Linear qkv = inputs.linear(name + ".qkv", width, 3 * width);
    const Linear project = inputs.linear(name + ".proj", width, width);
    const Linear up = inputs.linear(name + ".up", width, 4 * width);
    const Linear down = inputs.linear(name + ".down", 4 * width, width);
    return [=](Tensor x) {
      const Tensor by_head =
          reshape(qkv(first_norm(x)), {sizes.batch, sizes.tokens, 3 * sizes.heads, unknown});
      const std::vector<Tensor> parts = slice_channel(transpose(by_head, 1, 2), {.num_outputs = 3});
      const Tensor mixed = attention(parts[0], parts[1], parts[2], {.causal = true});
      x = x + project(flatten(transpose(mixed, 1, 2), 2));
      return x + down(gelu(up(second_norm(x)), {GeluApproximation::tanh}));
    };
  };
  const double scale = 1 / std::sqrt(width);
  const Parameter token = inputs.parameter("token", {sizes.vocabulary, width}, scale);
  const Parameter position = inputs.parameter("position", {sizes.tokens, width}, scale);
  std::vector<std::function<Tensor(Tensor)>> blocks(sizes.blocks);
  for (int n = 0; n < sizes.blocks; ++n) blocks[n] = block(fmt::format("block{}", n));
  const LayerNorm last_norm = normalization("norm");
  const Shape shape = {sizes.batch, sizes.tokens};
  const Tensor text = inputs.batch("x", random_integers(shape, 0, sizes.vocabulary));
  const Tensor label = inputs.batch("label", random_integers(shape, 0, sizes.vocabulary));
  const auto rounded = [=](const Tensor& x) {
    return x.dtype() == sizes.dtype ? x : cast(x, sizes.dtype);
  };
  return [=] {
    Tensor x = rounded(embedding(text, token) + position);
    for (const auto& apply : blocks) x = apply(x);
    const Tensor logits = linear(last_norm(x), rounded(token));
    return cross_entropy(reshape(logits, {shape.count(), sizes.vocabulary}), flatten(label, 0));
  };
}

}  // namespace bench
