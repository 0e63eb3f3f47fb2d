// Workloads that resize images, write by index, and choose from many.

#include <cmath>

#include "bench/workloads.h"

namespace bench {

Loss unet(Inputs& inputs) {
  const auto convolution = [&](const std::string& name, std::int64_t in, std::int64_t out,
                               std::int64_t side) {
    const double scale = 1 / std::sqrt(side * side * in);
    const Parameter weight = inputs.parameter(name + ".weight", {out, in, side, side}, scale);
    const Parameter bias = inputs.parameter(name + ".bias", {out}, scale);
    return [=](const Tensor& x) { return conv2d(x, weight, bias, {.padding = same_padding}); };
  };
  const auto unit = [&](const std::string& name, std::int64_t in, std::int64_t out) {
    const auto convolve = convolution(name, in, out, 3);
    const Parameter gain = inputs.parameter(name + ".gain", {out}, 0.1, 1);
    const Parameter shift = inputs.parameter(name + ".shift", {out}, 0.1);
    return [=](const Tensor& x) { return silu(group_norm(convolve(x), 8, gain, shift)); };
  };
  const auto block = [&](const std::string& name, std::int64_t in, std::int64_t out) {
    const auto first = unit(name + ".0", in, out);
    const auto second = unit(name + ".1", out, out);
    return [=](const Tensor& x) { return second(first(x)); };
  };
  const std::array blocks = {block("down0", 3, 32), block("down1", 32, 64),
                             block("middle", 64, 128), block("up1", 128, 64), block("up0", 96, 32)};
  const Parameter grow = inputs.parameter("grow", {128, 64, 2, 2}, 1 / std::sqrt(128));
  const auto head = convolution("head", 32, 3, 1);
  const Tensor x = inputs.batch("x", normal({8, 3, 32, 32}));
  const Tensor noise = inputs.batch("noise", normal({8, 3, 32, 32}));
  return [=] {
    const Tensor fine = blocks[0](x);
    const Tensor coarse = blocks[1](avg_pool2d(fine, {.kernel_size = 2}));
    Tensor y = blocks[2](avg_pool2d(coarse, {.kernel_size = 2}));
    y = blocks[3](concat({conv_transpose2d(y, grow, {}, {.stride = 2}), coarse}, 1));
    y = blocks[4](concat({interpolate(y, {.scale_factor = 2}), fine}, 1));
    return mse_loss(head(y), noise);
  };
}

Loss graph(Inputs& inputs) {
  constexpr std::int64_t nodes = 10'000, edges = 200'000, heads = 4, width = 16;
  const Tensor source = inputs.batch("source", random_integers({edges}, 0, nodes));
  const Tensor target = inputs.batch("target", random_integers({edges}, 0, nodes));
  const auto attend = [&](const std::string& name) {
    const Linear project = inputs.linear(name, heads * width, heads * width);
    const Parameter from = inputs.parameter(name + ".from", {heads, width}, 0.25);
    const Parameter to = inputs.parameter(name + ".to", {heads, width}, 0.25);
    return [=](const Tensor& x) {
      const Tensor h = reshape(project(x), {nodes, heads, width});
      const Tensor scores = leaky_relu(
          index_select(sum(h * from, 2), 0, source) + index_select(sum(h * to, 2), 0, target),
          {0.2});
      // A softmax over the edges that arrive at each node.
      const Tensor most = scatter_reduce(
          zeros({nodes, heads}), 0, broadcast_to(unsqueeze(target, 1), scores.shape()),
          detach(scores), ScatterReduction::amax, {.include_self = false});
      const Tensor terms = exp(scores - index_select(most, 0, target));
      const Tensor totals = index_add(zeros({nodes, heads}), 0, target, terms);
      const Tensor weights = terms / index_select(totals, 0, target);
      const Tensor messages = index_select(h, 0, source) * unsqueeze(weights, 2);
      return elu(flatten(index_add(zeros_like(h), 0, target, messages), 1));
    };
  };
  const auto first = attend("gat0");
  const auto second = attend("gat1");
  const Linear classify = inputs.linear("fc", heads * width, 10);
  const Tensor x = inputs.batch("x", normal({nodes, heads * width}));
  const Tensor label = inputs.batch("label", random_integers({nodes}, 0, 10));
  return [=] { return cross_entropy(classify(second(first(x))), label); };
}

Loss top_50(Inputs& inputs) {
  const Parameter sharpness = inputs.parameter("sharpness", {1}, 0.1, 1);
  const Tensor logits = inputs.batch("logits", normal({49'152}));
  return [=] { return logsumexp(topk(logits, 50).values * sharpness); };
}

}  // namespace bench
