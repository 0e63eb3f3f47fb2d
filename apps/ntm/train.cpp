#include <spool/core/debug/progress_bar.h>

#include <limits>
#include <numbers>

#include "ntm/picture.h"
#include "ntm/scores.h"
#include "support/run_folder.h"

namespace ntm {
namespace {

constexpr std::int64_t steps_per_line = 100;

/// Everything that a checkpoint holds. A batch depends only on the seed and the step, so the step
/// is also the position in the data.
struct Training {
  Training(const Ranks& all, const Settings& settings)
      : ranks(all),
        model(settings),
        parallel(ranks, model),
        adam(model),
        schedule{.peak_lr = settings.lr, .steps = settings.decay_steps, .warmup = 0, .end = 0.05} {}

  /// From this rank's sequences.
  void learn(const Batch& batch, double clip) {
    Tape tape;
    const Tensor logits = model(batch.inputs);
    const Tensor loss = total_loss(logits, batch);
    const Tensor bits = sum(batch.mask) * logits.size(2);
    parallel.backward(tape, loss / bits, bits);
    // Sharp heads can make a gradient explode past f32, and then it counts as 0.
    const Tensor is_finite = clip_grad_norm(adam, clip) < std::numeric_limits<float>::infinity();
    for (const auto& [name, parameter] : adam.parameters())
      parameter.grad().assign(where(is_finite, parameter.grad(), 0));
    adam.step();
    totals.assign(totals +
                  ranks.sum(stack({loss / std::numbers::ln2, count_wrong_bits(logits, batch),
                                   full({}, logits.size(1))})));
  }

  /// Whether more than a tenth of the bits are wrong. All ranks give it the whole batch, and so
  /// agree.
  bool is_guessing(const Batch& batch) const {
    const Tensor logits = model(batch.inputs);
    return (count_wrong_bits(logits, batch) / sum(batch.mask) / logits.size(2)).item() > 0.1;
  }

  /// The weights depend only on `seed`, so all ranks get the same.
  void start_afresh(const Settings& settings, std::uint64_t seed) {
    Runtime runtime({.seed = seed, .threads = 1});
    Model fresh = [&] {
      const RuntimeScope scope(runtime);
      return Model(settings);
    }();
    copy_state(model, fresh);
  }

  /// The cost in bits and the wrong bits of a sequence, on average since the last call.
  std::pair<double, double> take_averages() const {
    const std::vector<double> sums = totals.to_vector<double>();
    totals.assign(zeros({}));
    return {sums[0] / sums[2], sums[1] / sums[2]};
  }

  void visit(Visitor& v) {
    v("model", model);
    v("optimizer", adam);
    v("schedule", schedule);
    v("step", step);
    v("totals", totals);
  }

  const Ranks& ranks;
  Model model;
  DataParallel parallel;
  Adam adam;
  OneCycle schedule;
  std::int64_t step = 0;
  Tensor totals = zeros({3});  // on the device, so that no step waits for it
};

void draw_learning_curve(const app::RunFolder& out) {
  const auto chart = [&](const char* title, const char* name) {
    return Chart{title, "sequences", app::curve_of(out.metrics(), "sequences", name)};
  };
  out.write("learning-curve.svg",
            draw_charts({chart("cost of a sequence, in bits", "train_cost"),
                         chart("wrong bits a sequence", "train_wrong_bits")}));
}

}  // namespace

void train(const Ranks& ranks, const Settings& settings, std::uint64_t seed,
           const app::RunFlags& flags) {
  if (settings.batch < ranks.count())
    fail("--batch {} leaves some of the {} ranks no sequence", settings.batch, ranks.count());
  Training training(ranks, settings);
  app::RunFolder out(ranks, flags, state_of(training));
  std::int64_t& step = training.step;
  ProgressBar progress(settings.steps * settings.batch,
                       {.unit = "sequences", .start = step * settings.batch, .ranks = &ranks});
  if (step >= settings.steps)
    return progress.print(
        fmt::format("It is at step {} already; a larger --steps trains on", step));

  auto learn =
      replay([&](const Tensor& inputs, const Tensor& targets,
                 const Tensor& mask) { training.learn({inputs, targets, mask}, settings.clip); },
             flags.replay_options());
  progress.print(
      fmt::format("{}: {} of {} parameters, {} steps of {} sequences, {} rank(s) of {} thread(s)",
                  flags.definition.at("--task"), flags.definition.at("--model"),
                  training.adam.parameters().count(), settings.steps, settings.batch, ranks.count(),
                  Runtime::current().threads()));
  std::string note;
  while (step < settings.steps) {
    const Batch batch =
        Examples(settings.task, seed, step).draw(settings.batch, settings.lengths_at(step));
    if (has_second_try_at(step, settings) && training.is_guessing(batch)) {
      progress.print("It has not found a way to copy, so it tries again from fresh weights");
      training.start_afresh(settings, ~seed);
    }
    training.adam.set_lr(training.schedule(step++));
    learn(ranks.shard(batch.inputs, 1), ranks.shard(batch.targets, 1), ranks.shard(batch.mask, 1));
    progress.advance(settings.batch, note);

    const bool is_last = step == settings.steps;
    if (is_last || step % steps_per_line == 0) {
      const auto [cost, wrong_bits] = training.take_averages();
      note = fmt::format("cost {:.2f} bits, {:.2f} wrong", cost, wrong_bits);
      app::Metrics line = {{"step", step},
                           {"sequences", step * settings.batch},
                           {"seconds", out.seconds()},
                           {"ranks", ranks.count()},
                           {"train_cost", cost},
                           {"train_wrong_bits", wrong_bits}};
      if (is_last && ranks.is_root()) {
        const Demonstration demonstration(
            training.model, settings, seed,
            settings.task == Task::copy ? Lengths{.length = 40} : Lengths{});
        out.write("memory.svg", demonstration.picture());
        const Report report = final_report(training.model, settings.task, seed);
        line.insert(line.end(), report.metrics.begin(), report.metrics.end());
        progress.print(fmt::format("\n{}\n{}\n", demonstration.text(), report.text));
      }
      out.log(line);
      if (is_last || step % (10 * steps_per_line) == 0) draw_learning_curve(out);
    }
    out.end_step(step, settings.steps);
  }
  progress.print(fmt::format("Done in {:.0f} s. The checkpoint, metrics and pictures are in {}",
                             out.seconds(), flags.out));
}

}  // namespace ntm
