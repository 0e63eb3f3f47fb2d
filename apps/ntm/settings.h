#pragma once

#include <spool/core/parallel/ranks.h>

#include "ntm/architecture.h"
#include "ntm/tasks.h"
#include "support/run_flags.h"

namespace ntm {

enum class ModelKind : std::uint8_t { ntm, lstm };

struct Settings {
  Task task = Task::copy;
  ModelKind model = ModelKind::ntm;
  Architecture architecture{};
  std::int64_t batch = 8;
  double lr = 0;
  double clip = 0.1;
  std::int64_t decay_steps = 0;  ///< over which the rate falls to a twentieth
  std::int64_t steps = 0;
  std::int64_t ramp_steps = 0;  ///< over which repeat-copy's largest count rises from 1 to 10

  Lengths lengths_at(std::int64_t step) const {
    return {.most_repeats = step < ramp_steps ? 1 + 9 * step / ramp_steps : 10};
  }

  bool operator==(const Settings&) const = default;
};

/// The settings that a task is trained with unless flags say otherwise.
inline Settings recipe_for(Task task) {
  using enum Controller;
  Settings settings{.task = task};
  const auto train = [&](double lr, std::int64_t steps, const Architecture& architecture) {
    settings.lr = lr;
    settings.steps = settings.decay_steps = steps;
    settings.architecture = architecture;
  };
  switch (task) {
    case Task::copy: train(5e-3, 3000, {}); break;
    case Task::repeat_copy:
      train(8e-3, 18000, {});
      settings.ramp_steps = 8100;  // with many repeats from the start, it never learns even one
      break;
    case Task::recall:
      train(2e-3, 6000,
            {.controller = feedforward, .hidden = 128, .read_heads = 2, .write_heads = 2});
      break;
    case Task::ngram:
      train(8e-3, 24000, {.hidden = 64, .slots = 64, .width = 8});
      settings.steps = 30000;
      break;
    case Task::sort:
      train(2e-3, 26000,
            {.controller = feedforward,
             .hidden = 256,
             .slots = 32,
             .width = 16,
             .read_heads = 6,
             .write_heads = 6});
      break;
  }
  return settings;
}

/// Whether a machine that is still guessing before this step should get fresh weights. With the
/// recipe for copy, most have learned by step 500, and a few never would. Other settings
/// may just be slower.
inline bool has_second_try_at(std::int64_t step, Settings settings) {
  const Settings recipe = recipe_for(Task::copy);
  settings.steps = recipe.steps;
  return step == 1000 && settings == recipe;
}

void train(const spool::Ranks& ranks, const Settings& settings, std::uint64_t seed,
           const app::RunFlags& flags);

struct EvalOptions {
  std::string checkpoint;
  Lengths lengths{};
  std::string picture;
};
void evaluate(const Settings& settings, std::uint64_t seed, const EvalOptions& options);

}  // namespace ntm
