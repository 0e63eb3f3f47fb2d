// usage: spool-parity resnet|gpt|llm|onnx WEIGHTS IN OUT
// Writes the logits of an example's model on the batch in IN, and the gradients of its loss. With
// "onnx" it exports the ResNet instead.

#include "examples/gpt.h"
#include "examples/llm_files.h"
#include "examples/resnet.h"

using namespace spool;

namespace {

/// What each ReLU gives, under timm's name for it.
TensorMap activations(const example::ResNet18& model, const Tensor& images) {
  TensorMap all = {{"act1", relu(model.bn1(model.conv1(images)))}};
  Tensor x = max_pool2d(all.at("act1"), {.kernel_size = 3, .stride = 2, .padding = 1});
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    for (std::size_t n = 0; n < model.layers[layer].size(); ++n) {
      const example::BasicBlock& block = model.layers[layer][n];
      all[fmt::format("layer{}.{}.act1", layer + 1, n)] = relu(block.bn1(block.conv1(x)));
      all[fmt::format("layer{}.{}.act2", layer + 1, n)] = x = block(x);
    }
  }
  return all;
}

void save_with_gradients(const char* path, TensorMap results, const Parameters& parameters) {
  for (const auto& [name, parameter] : parameters) results[name] = parameter.grad();
  save(path, results);
}

/// For `tokens` [1, T]: by the batch's adapter, or without one token by token through a cache.
void run_llama(const char* folder, TensorMap batch, const char* out) {
  example::Llama model = example::load_llama(folder, DType::f32);
  const Tensor tokens = batch.extract("tokens").mapped();
  if (batch.empty()) {
    const example::Llama::Cache cache = model.make_cache(tokens.count());
    auto step = replay([&](const Tensor& token, const Tensor& position) {
      return model.extend(cache, token, position, tokens.count());
    });
    std::vector<Tensor> logits;
    logits.reserve(tokens.count());
    for (std::int64_t n = 0; n < tokens.count(); ++n)
      logits.push_back(step(select(tokens, 1, n), from_values({n})));
    return save(out, TensorMap{{"logits", unsqueeze(stack(logits), 0)}});
  }
  example::add_adapter(model, 8);
  for (const auto& [name, parameter] : Parameters(model)) parameter.assign(batch.at(name));
  Tape tape;
  tape.backward(model.loss(tokens));
  save_with_gradients(out, {{"logits", model(tokens)}}, model);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) fail("usage: spool-parity resnet|gpt|llm|onnx WEIGHTS IN OUT");
  const TensorMap batch = TensorFile(argv[3]).read_all();
  if (std::string_view(argv[1]) == "llm") {
    run_llama(argv[2], batch, argv[4]);
    return 0;
  }
  if (std::string_view(argv[1]) == "onnx") {
    example::ResNet18 model(1000);
    load(argv[2], model);
    export_onnx(argv[4], model, {batch.at("images")}, {.open_batch = true});
    return 0;
  }
  Tape tape;
  if (std::string_view(argv[1]) == "resnet") {
    example::ResNet18 model(1000);
    load(argv[2], model);
    set_mode(model, batch.at("training").item<bool>() ? Mode::training : Mode::test);
    const Tensor logits = model(batch.at("images"));
    tape.backward(cross_entropy(logits, batch.at("labels")));
    TensorMap results = activations(model, batch.at("images"));
    results["logits"] = logits;
    save_with_gradients(argv[4], results, model);
  } else {
    const ModeScope without_dropout(Mode::test);
    example::Gpt model = example::load_gpt2(argv[2]);
    model.recomputes = batch.at("recompute").item<bool>();
    tape.backward(model.loss(batch.at("tokens")));
    save_with_gradients(argv[4], {{"logits", model(batch.at("tokens"))}}, model);
  }
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
