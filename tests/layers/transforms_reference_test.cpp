// Whole models against torch.func. golden/make_derivatives.py has them in PyTorch.

#include "checks.h"
#include "examples/gan.h"

namespace {

/// The tensors of the file whose names begin so, without that beginning.
TensorMap reference_group(const std::string& prefix) {
  const TensorFile file(data_file("core/data/derivatives.safetensors"));
  TensorMap group;
  for (const auto& [name, entry] : file.entries()) {
    if (name.starts_with(prefix)) group[name.substr(prefix.size())] = file.read(name);
  }
  return group;
}

void check_beside_pytorch(const std::string& name,
                          const std::function<Tensor(const TensorMap&)>& f) {
  const auto check = [&](const std::string& group, const TensorMap& got) {
    const TensorMap want = reference_group(name + "." + group);
    CHECK_EQ(got.size(), want.size());
    for (const auto& [key, tensor] : want) {
      INFO(group, key);
      CHECK(max(abs(got.at(key) - tensor)).item() <= 1e-9 * (1 + max(abs(tensor)).item()));
    }
  };
  const TensorMap x = reference_group(name + ".x.");
  const TensorMap v = reference_group(name + ".v.");
  const auto loss = [&](const TensorMap& p) { return sum(sin(f(p))); };
  check("tangent", {{"", jvp(f, x, v).second}});
  check("grad.", grad(loss, x));
  check("hvp.", hvp(loss, x, v));
  TensorMap both;
  for (const auto& [key, tensor] : x) both[key] = stack({tensor, tensor + v.at(key) / 10});
  check("each.", vmap([&](const TensorMap& p) { return grad(loss, p); })(both));

  // The same second derivative in reverse, by a tape.
  TensorMap watched = x;
  Tape tape;
  for (auto& [key, tensor] : watched) tape.watch(tensor);
  Tensor along = zeros({}, f64);
  for (const auto& [key, gradient] : grad(loss, watched)) along = along + sum(gradient * v.at(key));
  tape.backward(along);
  for (auto& [key, tensor] : watched) tensor = tape.grad(tensor);
  check("hvp.", watched);
}

}  // namespace

TEST_CASE("the derivatives of a transformer block are PyTorch's" * heavy) {
  check_beside_pytorch("transformer", [](const TensorMap& p) {
    const Tensor qkv = linear(layer_norm(p.at("x"), p.at("gain"), p.at("shift")), p.at("qkv"));
    const auto parts = split(transpose(reshape(qkv, {3, 6, 2}), 0, 1), {2, 2, 2});
    const Tensor mixed = attention(parts[0], parts[1], parts[2], {.causal = true});
    const Tensor x = p.at("x") + flatten(transpose(mixed, 0, 1), 1);
    return x + linear(gelu(linear(rms_norm(x, p.at("gain")), p.at("up"))), p.at("down"));
  });
}

TEST_CASE("the derivatives of an LSTM are PyTorch's" * heavy) {
  const Lstm lstm(2, 3, {.dtype = DType::f64});
  check_beside_pytorch("lstm", [&](TensorMap p) {
    const Tensor x = p.extract("x").mapped();
    return select(with_weights(lstm, p)(x).output, 0, -1);
  });
}

TEST_CASE("the derivatives of a convolution with batch norm are PyTorch's" * heavy) {
  const ModeScope training(Mode::training);
  const BatchNorm running(3, {.dtype = DType::f64});
  check_beside_pytorch("convolution", [&](const TensorMap& p) {
    const Tensor y = batch_norm(conv2d(p.at("x"), p.at("weight"), {}, {.padding = 1}), p.at("gain"),
                                p.at("shift"), running.running_mean, running.running_var);
    return max_pool2d(relu(y), {.kernel_size = 2});
  });
}

TEST_CASE("the derivatives of a Neural Turing Machine's step are PyTorch's" * heavy) {
  check_beside_pytorch("ntm", [](const TensorMap& p) {
    const Tensor& memory = p.at("memory");
    const Tensor content =
        softmax(softplus(p.at("strength")) * cosine_similarity(p.at("key"), memory, {.axis = 1}));
    const Tensor gated = lerp(softmax(p.at("before")), content, sigmoid(p.at("gate")));
    const Tensor w = unsqueeze(
        sharpen(circular_shift(gated, softmax(p.at("shift"))), 1 + softplus(p.at("sharpness"))), 1);
    return erase_and_add(memory, w, sigmoid(p.at("erase")), p.at("add")) *
           prod_sum(broadcast_to(w, memory.shape()), memory, 0);
  });
}

TEST_CASE("the gradients of the GAN example's critic are PyTorch's" * heavy) {
  const example::Perceptron critic({2, 6, 6, 6, 1}, relu);
  check_beside_pytorch("critic_loss", [&](const TensorMap& p) {
    TensorMap weights = p;
    std::erase_if(weights, [](const auto& entry) { return !entry.first.starts_with("layers"); });
    return example::critic_loss(with_weights(critic, weights), p.at("real"), p.at("fake"),
                                p.at("share"));
  });
}
