#include "sketch/options.h"
#include "support/defining_flags.h"

int main(int argc, char** argv) {
  constexpr std::int64_t one = 1;
  constexpr std::int64_t most_buckets = 1 << 20;
  app::RunFlags run{.out = "out/sketch"};
  app::DefiningFlags defining;
  app::RuntimeFlags flags;
  sketch::TrainOptions train;
  sketch::ErrorOptions error;

  return app::run_program("spool-sketch", argc, argv, [&](CLI::App& program) {
    program.description("Trains an image classifier with ShiftReLU and compact bilinear pooling.");
    program.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    defining
        .add(program.add_option("--data", train.data, "A folder of IDX files, gzipped or not"),
             train.data, app::DefiningFlags::OnResume::may_change)
        ->capture_default_str();
    defining.add_choice(program, "--pool", train.pool, {"average", "bilinear", "compact"},
                        "How the last feature map is pooled [default: compact]");
    CLI::Option* dim = app::add_number(program, "--dim", train.dim,
                                       "Buckets of the compact pooling", one, most_buckets);
    defining.add(dim, train.dim)->capture_default_str();
    defining
        .add(app::add_number(program, "--epochs", train.epochs, "Passes over the training set", one,
                             std::int64_t{100'000}),
             train.epochs)
        ->capture_default_str();
    defining.add(program.add_flag(
                     "--validate", train.validate,
                     "Score on the last sixth of the training set, and leave the test set unread"),
                 train.validate);
    app::add_run_flags(program, run);
    app::add_runtime_flags(program, flags);
    defining.add_runtime(program, flags, run);

    CLI::App* table =
        program.add_subcommand("error", "Tabulate the sketch's bias and variance against --dim");
    CLI::Option* dims =
        app::add_number(*table, "--dim", error.dims, "Numbers of buckets to try", one, most_buckets)
            ->delimiter(',')
            ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
            ->capture_default_str();
    app::add_number(*table, "--trials", error.trials, "Fresh tables for each", std::int64_t{2},
                    std::int64_t{10'000'000})
        ->capture_default_str();
    app::add_runtime_flags(*table, flags);

    program.callback([&, table, dim, dims] {
      const spool::Ranks ranks;
      if (!table->parsed()) defining.define(run, ranks);
      const app::FlaggedRuntime runtime(flags, ranks);
      if (dim->count() > 0 && dims->count() == 0) error.dims = {train.dim};
      if (!table->parsed()) return sketch::train(ranks, train, run);
      if (ranks.is_root()) sketch::tabulate_error(error);
    });
  });
}
