#include <spool/core/debug/charts.h>

#include "ntm/picture.h"
#include "ntm/scores.h"

namespace ntm {

void evaluate(const Settings& settings, std::uint64_t seed, const EvalOptions& options) {
  if (options.lengths.repeats && settings.task != Task::repeat_copy)
    fail("--repeats is for repeat-copy, which {} was not trained on", options.checkpoint);
  Model model(settings);
  load_checkpoint(options.checkpoint, model, {.part = "model"});

  const Demonstration demonstration(model, settings, seed, options.lengths);
  if (!options.picture.empty()) save_svg(options.picture, demonstration.picture());
  fmt::print("{}\n{}\n", demonstration.text(),
             describe(score(model, settings.task, seed, options.lengths), options.lengths));
}

}  // namespace ntm
