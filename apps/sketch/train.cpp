#include <algorithm>

#include "sketch/dataset.h"
#include "sketch/model.h"
#include "support/chart.h"
#include "support/out_folder.h"
#include "support/progress.h"

namespace sketch {
namespace {

constexpr std::int64_t batch_size = 64;

double accuracy(const Classifier& model, const Examples& examples) {
  std::int64_t right = 0;
  for (const auto& [images, labels] :
       Batches({examples.images, examples.labels}, {.size = batch_size})) {
    right += sum(argmax(model(images), {.axis = 1}) == labels).item<std::int64_t>();
  }
  return static_cast<double>(right) / static_cast<double>(examples.size());
}

double train_on(const Classifier& model, Optimizer& optimizer, const Tensor& images,
                const Tensor& labels) {
  Tape tape;
  const Tensor loss = cross_entropy(model(images), labels, {.label_smoothing = 0.05});
  tape.backward(loss);
  optimizer.step();
  return loss.item();
}

}  // namespace

void train(const TrainOptions& options) {
  const Dataset data = read_dataset(
      options.data, options.validate ? HeldOut::end_of_training_set : HeldOut::test_set);
  app::OutFolder out(options.out);
  const std::string held_out = options.validate ? "validation" : "test";

  Classifier model(data.training.images.size(1), data.classes, options.pool, options.dim);
  Batches batches({data.training.images, data.training.labels},
                  {.size = batch_size, .shuffle = true});
  model.standardize_as(concat({batches[0][0], batches[batches.size() / 2][0]}));
  Adam adam(model);
  const OneCycle schedule{.peak_lr = 5e-3, .steps = options.epochs * batches.size()};

  app::Chart losses{"training loss", "epoch"};
  app::Chart accuracies{options.validate ? "validation accuracy" : "test accuracy", "epoch"};
  const std::int64_t steps_per_point = std::max<std::int64_t>(schedule.steps / 200, 1);
  app::Progress progress(options.epochs * data.training.size(), "images");
  progress.print(fmt::format("{} training and {} {} images, {} classes, {} thread(s)",
                             data.training.size(), data.held_out.size(), held_out, data.classes,
                             Runtime::current().threads()));

  const app::Stopwatch stopwatch;
  std::int64_t step = 0;
  double recent_loss = 0;
  for (std::int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    double epoch_loss = 0;
    for (const auto& [images, labels] : batches) {
      adam.set_lr(schedule(step++));
      const double loss = train_on(model, adam, images, labels);
      epoch_loss +=
          loss * static_cast<double>(labels.count()) / static_cast<double>(data.training.size());
      recent_loss += loss / static_cast<double>(steps_per_point);
      if (step % steps_per_point == 0) {
        losses.points.push_back({static_cast<double>(step) / static_cast<double>(batches.size()),
                                 std::exchange(recent_loss, 0)});
      }
      progress.advance(labels.count(),
                       fmt::format("epoch {}/{}  loss {:.3f}", epoch, options.epochs, loss));
    }

    const double score = accuracy(model, data.held_out);
    accuracies.points.push_back({static_cast<double>(epoch), score});
    save(out.path_of("weights.safetensors"), model);
    out.write("learning-curve.svg", app::draw_charts({losses, accuracies}));
    out.log({{"epoch", epoch},
             {"step", step},
             {"seconds", stopwatch.seconds()},
             {"train_loss", epoch_loss},
             {held_out + "_accuracy", score}});
    progress.print(fmt::format("epoch {}: loss {:.4f}, {} accuracy {:.4f}, {:.0f} s", epoch,
                               epoch_loss, held_out, score, stopwatch.seconds()));
  }
  progress.print(fmt::format("The weights, metrics and learning curve are in {}", options.out));
}

}  // namespace sketch
