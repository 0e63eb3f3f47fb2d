#include <spool/core/debug/progress_bar.h>

#include <algorithm>

#include "sketch/dataset.h"
#include "sketch/model.h"
#include "support/run_folder.h"

namespace sketch {
namespace {

constexpr std::int64_t batch_size = 64;  // on all ranks together

/// Everything that a checkpoint holds.
struct Training {
  Training(const Ranks& all, const TrainOptions& options, const Dataset& data)
      : ranks(all),
        model(data.training.images.size(1), data.classes, options.pool, options.dim),
        batches({data.training.images, data.training.labels},
                {.size = batch_size, .shuffle = true, .seed = order, .ranks = &ranks}),
        parallel(ranks, model),
        adam(model),
        schedule{.peak_lr = 5e-3, .steps = options.epochs * batches.size()} {
    Batches whole({data.training.images}, {.size = batch_size, .shuffle = true, .seed = order});
    model.standardize_as(concat({whole[0][0], whole[whole.size() / 2][0]}));
  }

  /// From this rank's images. Returns the loss of all.
  Tensor learn(const Tensor& images, const Tensor& labels) {
    Tape tape;
    Tensor loss = parallel.backward(
        tape, cross_entropy(model(images), labels, {.label_smoothing = 0.05}), labels.count());
    adam.step();
    return loss;
  }

  /// Of the batch that was learned last.
  void note(const Tensor& loss, std::int64_t images) const {
    epoch_loss.assign(epoch_loss + loss * images);
    const Tensor point = select(curve, 0, (batches.position() - 1) / steps_per_point());
    point.assign(point + loss / steps_per_point());
  }

  double accuracy(const Examples& examples, const ReplayOptions& options) const {
    const Tensor right = zeros({}, {DType::i64});
    auto score = replay(
        [&](const Tensor& images, const Tensor& labels) {
          right.assign(right + sum(argmax(model(images), {.axis = 1}) == labels));
        },
        options);
    for (const auto& [images, labels] :
         Batches({examples.images, examples.labels}, {.size = batch_size, .ranks = &ranks}))
      score(images, labels);
    return ranks.sum(right).item() / static_cast<double>(examples.size());
  }

  std::int64_t steps_per_point() const { return (schedule.steps - 1) / curve.count() + 1; }

  /// The training loss against the epoch.
  std::vector<Chart::Point> losses() const {
    const double epochs =
        static_cast<double>(steps_per_point()) / static_cast<double>(batches.size());
    std::vector<Chart::Point> points;
    for (const double loss :
         slice(curve, {.end = batches.position() / steps_per_point()}).to_vector<double>())
      points.push_back({static_cast<double>(points.size() + 1) * epochs, loss});
    return points;
  }

  void visit(Visitor& v) {
    v("model", model);
    v("batches", batches);
    v("optimizer", adam);
    v("schedule", schedule);
    v("epoch_loss", epoch_loss);
    v("curve", curve);
  }

  const Ranks& ranks;
  Classifier model;
  std::uint64_t order = Runtime::current().random().bits({}).item<std::int64_t>();
  Batches<2> batches;
  DataParallel parallel;
  Adam adam;
  OneCycle schedule;
  // These are on the device, so that no step waits for it.
  Tensor epoch_loss = zeros({}, {DType::f64});
  Tensor curve = zeros({200});
};

/// Scores the model and writes out the results. Returns a line for people.
std::string end_epoch(Training& training, const Dataset& data, const std::string& held_out,
                      const ReplayOptions& replaying, app::RunFolder& out) {
  const std::int64_t step = training.batches.position();
  const std::int64_t epoch = step / training.batches.size();
  const double loss = training.epoch_loss.item() / static_cast<double>(data.training.size());
  training.epoch_loss.assign(zeros({}));
  const double score = training.accuracy(data.held_out, replaying);

  if (training.ranks.is_root()) save(out.path_of("weights.safetensors"), training.model);
  const std::string metric = held_out + "_accuracy";
  out.log({{"epoch", epoch},
           {"step", step},
           {"seconds", out.seconds()},
           {"ranks", training.ranks.count()},
           {"train_loss", loss},
           {metric, score}});
  out.write("learning-curve.svg", draw_charts({{"training loss", "epoch", training.losses()},
                                               {held_out + " accuracy", "epoch",
                                                app::curve_of(out.metrics(), "epoch", metric)}}));
  return fmt::format("epoch {}: loss {:.4f}, {} accuracy {:.4f}, {:.0f} s", epoch, loss, held_out,
                     score, out.seconds());
}

}  // namespace

void train(const Ranks& ranks, const TrainOptions& options, const app::RunFlags& flags) {
  const Dataset data = read_dataset(
      options.data, options.validate ? HeldOut::end_of_training_set : HeldOut::test_set);
  const std::string held_out = options.validate ? "validation" : "test";
  Training training(ranks, options, data);
  app::RunFolder out(ranks, flags, state_of(training));
  Batches<2>& batches = training.batches;
  const std::int64_t steps = training.schedule.steps;

  const std::int64_t seen = batches.position() / batches.size() * data.training.size() +
                            batches.position() % batches.size() * batch_size;
  ProgressBar progress(options.epochs * data.training.size(),
                       {.unit = "images", .start = seen, .ranks = &ranks});
  if (batches.position() >= steps) return progress.print("It has finished already");

  auto learn = replay(
      [&](const Tensor& images, const Tensor& labels) { return training.learn(images, labels); },
      flags.replay_options());
  progress.print(fmt::format("{} training and {} {} images, {} classes, {} rank(s) of {} thread(s)",
                             data.training.size(), data.held_out.size(), held_out, data.classes,
                             ranks.count(), Runtime::current().threads()));
  while (batches.position() < steps) {
    const std::string note =
        fmt::format("epoch {}/{}", batches.position() / batches.size() + 1, options.epochs);
    for (const auto& [images, labels] : batches) {
      const std::int64_t step = batches.position() - 1;
      const std::int64_t count =
          std::min(batch_size, data.training.size() - step % batches.size() * batch_size);
      training.adam.set_lr(training.schedule(step));
      training.note(learn(images, labels), count);
      progress.advance(count, note);
      if (batches.position() % batches.size() == 0)
        progress.print(end_epoch(training, data, held_out, flags.replay_options(), out));
      out.end_step(batches.position(), steps);
    }
  }
  progress.print(
      fmt::format("The weights, checkpoint, metrics and learning curve are in {}", flags.out));
}

}  // namespace sketch
