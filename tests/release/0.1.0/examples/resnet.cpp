// Fine-tunes a ResNet-18 that has learned ImageNet on a little of Fashion-MNIST.

#include "examples/resnet.h"

#include "sketch/dataset.h"
#include "support/command_line.h"

namespace example {
namespace {

struct Options {
  std::string weights;
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string out = "resnet.safetensors";
  std::int64_t images = 2000;
  std::int64_t epochs = 3;
};

/// Grey bytes [B, 1, H, W] as ImageNet's standardized colours, at twice the size.
Tensor prepare(const Tensor& bytes) {
  const auto doubled = [](std::int64_t size) { return cast(arange(2 * size) / 2, DType::i64); };
  const Tensor large =
      index_select(index_select(bytes, 2, doubled(bytes.size(2))), 3, doubled(bytes.size(3)));
  return (large / 255 - from_values({0.485F, 0.456F, 0.406F}, {3, 1, 1})) /
         from_values({0.229F, 0.224F, 0.225F}, {3, 1, 1});
}

double accuracy(const ResNet18& model, Batches<2>& batches) {
  std::vector<Tensor> right;
  for (const auto& [images, labels] : batches)
    right.push_back(argmax(model(prepare(images)), {.axis = 1}) == labels);
  return mean(cast(concat(right), DType::f32)).item();
}

void fine_tune(const Options& options) {
  const sketch::Dataset data = sketch::read_dataset(options.data, sketch::HeldOut::test_set);
  const auto first = [](const Tensor& rows, std::int64_t count) {
    return slice(rows, {.end = count});
  };
  Batches training(
      {first(data.training.images, options.images), first(data.training.labels, options.images)},
      {.size = 32, .shuffle = true, .drop_last = true});
  Batches held_out({first(data.held_out.images, 1000), first(data.held_out.labels, 1000)});

  // The classifier is new, so the file's is left out.
  ResNet18 model(data.classes, TensorFile(options.weights).read("conv1.weight").size(0));
  load(options.weights, model, {.skip = {"fc.*"}, .convert = true});

  // The first layers stay as they are, and so do their batch norms' statistics.
  const Parameters all = model;
  all.matching({"conv1.*", "bn1.*", "layer1.*"}).freeze();
  set_mode(model.bn1, Mode::test);
  for (BasicBlock& block : model.layers[0]) set_mode(block, Mode::test);

  AdamW adamw(all, {.weight_decay = 0.05});
  adamw.set_group(all.matching({"*bn?.*", "*.downsample.1.*"}), {.weight_decay = 0});
  adamw.set_group(model.fc, {.lr_scale = 5});
  const OneCycle warm_up_and_cosine{
      .peak_lr = 2e-3, .steps = options.epochs * training.size(), .warmup = 0.1};

  auto step = replay([&](const Tensor& images, const Tensor& labels) {
    Tape tape;
    tape.backward(cross_entropy(model(prepare(images)), labels));
    adamw.step();
  });

  ResNet18 best = deep_copy(model);
  double best_accuracy = accuracy(model, held_out);
  fmt::print("before: held-out accuracy {:.3f}\n", best_accuracy);
  for (std::int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    for (const auto& [images, labels] : training) {
      adamw.set_lr(warm_up_and_cosine(training.position() - 1));
      step(images, labels);
    }
    const double score = accuracy(model, held_out);
    fmt::print("epoch {}: held-out accuracy {:.3f}\n", epoch, score);
    if (score <= best_accuracy) continue;
    best = deep_copy(model);
    best_accuracy = score;
  }
  save(options.out, best);
  fmt::print("best: held-out accuracy {:.3f}, saved in {}\n", best_accuracy, options.out);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("resnet", argc, argv, [&](CLI::App& program) {
    program.add_option("WEIGHTS", options.weights, "model.safetensors of timm/resnet18.a1_in1k")
        ->required();
    program.add_option("--data", options.data, "A folder of IDX files");
    app::add_out_file(program, options.out, "Gets the best model");
    app::add_number(program, "--images", options.images, "How many to train on", 32);
    app::add_number(program, "--epochs", options.epochs, "Passes over them", 1);
    return [&] { example::fine_tune(options); };
  });
}
