#include "ntm/settings.h"
#include "support/defining_flags.h"

namespace {

using app::DefiningFlags;

/// --task comes first, since it sets all the others to its recipe.
void add_settings(CLI::App& program, DefiningFlags& flags, ntm::Settings& settings) {
  using enum DefiningFlags::OnResume;
  const std::vector<std::string> tasks = {"copy", "repeat-copy", "recall", "ngram", "sort"};
  flags.add_choice(program, "--task", settings.task, tasks, "What to learn [default: copy]",
                   [&] { settings = ntm::recipe_for(settings.task); });

  const std::string group = "Set by the task unless given";
  const auto choice = [&](const char* name, auto& value, const std::vector<std::string>& names,
                          const char* help) {
    flags.add_choice(program, name, value, names, help)->group(group);
  };
  const auto number = [&]<class T>(const char* name, T& value, int least, int most,
                                   const char* help, DefiningFlags::OnResume on_resume = fixed) {
    flags.add(app::add_number<T, T>(program, name, value, help, least, most), value, on_resume)
        ->group(group);
  };
  const auto positive = [](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value > 0 && std::isfinite(value) ? ""
                                             : "expected a positive number, not '" + text + "'";
  };
  const auto real = [&](const char* name, double& value, const char* help) {
    flags.add(program.add_option(name, value, help), value)->check(positive)->group(group);
  };
  ntm::Architecture& a = settings.architecture;
  choice("--model", settings.model, {"ntm", "lstm"},
         "The machine, or a plain LSTM to compare with");
  choice("--controller", a.controller, {"lstm", "feedforward"}, "The machine's controller");
  number("--hidden", a.hidden, 1, 8192, "Units of the controller, or of the plain LSTM");
  number("--slots", a.slots, 3, 65536, "Slots of memory");
  number("--width", a.width, 1, 4096, "Numbers in a slot");
  number("--read-heads", a.read_heads, 1, 1024, "Heads that read");
  number("--write-heads", a.write_heads, 1, 1024, "Heads that write");
  choice("--shifts", a.shifts, {"softplus", "softmax"}, "How a head's shift weights are made");
  number("--batch", settings.batch, 1, 65536, "Sequences in a step, on all ranks together");
  number("--steps", settings.steps, 1, 1'000'000'000, "The step to stop at", may_change);
  real("--lr", settings.lr, "Adam's first learning rate");
  real("--clip", settings.clip, "The largest norm of a gradient");
  number("--decay-steps", settings.decay_steps, 1, 1'000'000'000,
         "Steps over which the rate falls to a twentieth");
  number("--ramp-steps", settings.ramp_steps, 0, 1'000'000'000,
         "Steps over which repeat-copy's largest count rises to 10");
}

}  // namespace

int main(int argc, char** argv) {
  ntm::Settings settings = ntm::recipe_for(ntm::Task::copy);
  ntm::EvalOptions eval;
  app::RunFlags run{.out = "out/ntm"};
  app::RuntimeFlags flags{.threads = 1};  // at these sizes, more seldom pay for their meetings
  DefiningFlags defining;

  return app::run_program("spool-ntm", argc, argv, [&](CLI::App& program) {
    program.description("Trains a Neural Turing Machine on one of the five tasks of its paper.");
    program.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    add_settings(program, defining, settings);
    app::add_run_flags(program, run);
    app::add_runtime_flags(program, flags);

    CLI::App* trial = program.add_subcommand("eval", "Try a trained model on fresh sequences");
    trial->add_option("--checkpoint", eval.checkpoint, "The file that training wrote")->required();
    app::add_number(*trial, "--length", eval.lengths.length,
                    "Vectors, items or bits in a sequence [default: as in training]", 1, 1000);
    app::add_number(*trial, "--repeats", eval.lengths.repeats,
                    "Repetitions, for repeat-copy [default: as in training]", 1, 100);
    trial->add_option("--picture", eval.picture, "An SVG file to draw one sequence into");
    app::add_runtime_flags(*trial, flags);

    program.callback([&, trial] {
      const spool::Ranks ranks;
      if (trial->parsed()) {
        defining.adopt(eval.checkpoint, ranks);
      } else {
        defining.add_runtime(program, flags, run);
        defining.define(run, ranks);
      }
      const app::FlaggedRuntime runtime(flags, ranks);
      if (!trial->parsed()) return ntm::train(ranks, settings, flags.seed, run);
      if (ranks.is_root()) ntm::evaluate(settings, flags.seed, eval);
    });
  });
}
