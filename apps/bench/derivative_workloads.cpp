// Steps that differentiate a function within the loss.

#include <numbers>

#include "bench/workloads.h"

namespace bench {

Loss pinn(Inputs& inputs) {
  const std::array layers = {inputs.linear("fc0", 2, 32), inputs.linear("fc1", 32, 32),
                             inputs.linear("fc2", 32, 32), inputs.linear("fc3", 32, 1)};
  const Tensor points = inputs.batch("points", uniform({1024, 2}, -1, 1));
  const Tensor along_x = broadcast_to(from_values({1.0F, 0.0F}), points.shape());
  const Tensor each = ones({1024, 1});
  const auto net = [=](const Tensor& x) {
    return layers[3](tanh(layers[2](tanh(layers[1](tanh(layers[0](x)))))));
  };
  return [=] {
    const auto [first, second] =
        jvp([&](const Tensor& at) { return vjp(net, at, each); }, points, along_x);
    const auto& [u, slopes] = first;
    const Tensor miss = select(slopes, 1, 1) + squeeze(u, 1) * select(slopes, 1, 0) -
                        0.01 / std::numbers::pi * select(second.second, 1, 0);
    return mean(miss * miss);
  };
}

Loss per_sample(Inputs& inputs) {
  inputs.linear("fc0", 784, 256);
  inputs.linear("fc1", 256, 128);
  inputs.linear("fc2", 128, 10);
  const std::vector<Tensor> weights(inputs.parameters().begin(), inputs.parameters().end());
  const Tensor images = inputs.batch("x", uniform({128, 784}));
  const Tensor labels = inputs.batch("label", random_integers({128}, 0, 10));

  const auto clipped_gradients = [=](const Tensor& x, const Tensor& label) {
    const auto loss_of = [&](const std::vector<Tensor>& w) {
      const Tensor hidden = relu(linear(relu(linear(x, w[0], w[1])), w[2], w[3]));
      return cross_entropy(unsqueeze(linear(hidden, w[4], w[5]), 0), unsqueeze(label, 0));
    };
    auto [loss, gradients] = value_and_grad(loss_of, weights);
    Tensor squares = zeros({});
    for (const Tensor& g : gradients) squares = squares + sum(g * g);
    const Tensor factor = minimum(1 / sqrt(squares), 1);
    for (Tensor& g : gradients) g = g * factor;
    return std::pair(loss, gradients);
  };
  // The step's loss has the mean loss as its value, and the clipped sums as its gradients.
  return [=] {
    const auto [losses, gradients] = [&] {
      const PauseRecording pause;
      return vmap(clipped_gradients)(images, labels);
    }();
    Tensor linear_part = zeros({});
    for (std::size_t n = 0; n < weights.size(); ++n)
      linear_part = linear_part + sum(sum(gradients[n], {.axis = 0}) * weights[n]);
    return mean(losses) + (linear_part - detach(linear_part));
  };
}

}  // namespace bench
