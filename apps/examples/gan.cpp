// A Wasserstein GAN with a gradient penalty learns eight Gaussians on a ring. The penalty is a
// function of the critic's gradient, so training it takes second derivatives.

#include "examples/gan.h"

#include <spool/core/debug/charts.h>
#include <spool/core/debug/progress_bar.h>

#include <numbers>

#include "support/command_line.h"

namespace example {
namespace {

constexpr std::int64_t modes = 8;
constexpr double deviation = 0.05;
constexpr std::int64_t batch = 256;
constexpr std::int64_t noise_size = 4;

struct Options {
  std::int64_t steps = 8000;
  std::string out = "gan.svg";
};

Tensor centres() {
  const Tensor angle = arange(modes) * (2 * std::numbers::pi / modes);
  return stack({cos(angle), sin(angle)}, 1);
}

Tensor real_samples(std::int64_t count) {
  return embedding(random_integers({count}, 0, modes), centres()) +
         normal({count, 2}, 0, deviation);
}

/// How many samples fall into each cell of the plane, from black for none to white.
Tensor density(const Tensor& samples) {
  const auto in_cell = [&](int axis, std::int64_t cells) {
    const Tensor place =
        (slice(samples, {.axis = 1, .start = axis, .end = axis + 1}) / 3 + 0.5) * cells;
    return cast(abs(place - (arange(cells) + 0.5)) < 0.5, DType::f32);
  };
  const Tensor counts = matmul(transpose(in_cell(0, 45)), in_cell(1, 45));
  return sqrt(counts / max(counts));
}

void train(const Options& options) {
  Perceptron generator({noise_size, 64, 64, 64, 2}, relu);
  Perceptron critic({2, 64, 64, 64, 1}, relu);
  const AdamOptions settings = {.lr = 1e-3, .beta1 = 0.5, .beta2 = 0.9};
  Adam for_generator(generator, settings);
  Adam for_critic(critic, settings);
  const auto fake_samples = [&](std::int64_t count) {
    return generator(normal({count, noise_size}));
  };

  auto step = replay([&](double lr) {
    for_critic.set_lr(lr);
    for_generator.set_lr(lr / 4);
    Tensor loss;
    for (int turn = 0; turn < 5; ++turn) {
      const Tensor fake = fake_samples(batch);
      const Tensor real = real_samples(batch);
      Tape tape;
      loss = critic_loss(critic, real, fake, uniform({batch, 1}));
      tape.backward(loss);
      for_critic.step();
    }
    Tape tape;
    tape.backward(-mean(critic(fake_samples(batch))));
    for_generator.step();
    for_critic.clear_grads();
    return loss;
  });
  {
    ProgressBar progress(options.steps);
    for (std::int64_t n = 0; n < options.steps; ++n) {
      const double left = 1 - static_cast<double>(n) / static_cast<double>(options.steps);
      progress.advance(1, fmt::format("distance {:.3f}", -step(settings.lr * left).item()));
    }
  }

  const Tensor samples = fake_samples(10'000);
  const Tensor is_near = norm(unsqueeze(samples, 1) - centres(), {.axis = 2}) < 3 * deviation;
  const Tensor shares = mean(cast(is_near, DType::f32), {.axis = 0});
  fmt::print("share of the samples within 3 deviations of each mode: {}\n", shares);
  fmt::print("found {} of {} modes\n", sum(shares > 0.5 / modes).item<std::int64_t>(), modes);
  save_svg(options.out,
           draw_heat_maps(
               {{"real", density(real_samples(10'000))}, {"generated", density(samples)}}, "x"));
  fmt::print("wrote {}\n", options.out);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("gan", argc, argv, [&](CLI::App& program) {
    app::add_number(program, "--steps", options.steps, "Of the generator", 1, 1 << 30);
    app::add_out_file(program, options.out, "The picture");
    return [&] { example::train(options); };
  });
}
