#include <map>

#include "sketch/options.h"
#include "support/command_line.h"

int main(int argc, char** argv) {
  using sketch::Pool;
  const std::map<std::string, Pool> pools = {
      {"compact", Pool::compact}, {"bilinear", Pool::bilinear}, {"average", Pool::average}};
  constexpr std::int64_t one = 1;
  constexpr std::int64_t most_buckets = 1 << 20;
  std::string pool = "compact";
  app::RuntimeFlags flags;
  sketch::TrainOptions train;
  sketch::ErrorOptions error;

  return app::run_program("spool-sketch", argc, argv, [&](CLI::App& program) {
    program.description("Trains an image classifier with ShiftReLU and compact bilinear pooling.");
    program.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    program.add_option("--data", train.data, "A folder of IDX files, gzipped or not")
        ->capture_default_str();
    program.add_option("--out", train.out, "Gets the weights, the metrics and the learning curve")
        ->capture_default_str();
    program.add_option("--pool", pool, "How the last feature map is pooled")
        ->check(CLI::IsMember(pools))
        ->capture_default_str();
    CLI::Option* dim = app::add_number(program, "--dim", train.dim,
                                       "Buckets of the compact pooling", one, most_buckets)
                           ->capture_default_str();
    app::add_number(program, "--epochs", train.epochs, "Passes over the training set", one,
                    std::int64_t{100'000})
        ->capture_default_str();
    program.add_flag("--validate", train.validate,
                     "Score on the last sixth of the training set, and leave the test set unread");
    app::add_runtime_flags(program, flags);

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
      const app::FlaggedRuntime runtime(flags);
      train.pool = pools.at(pool);
      if (dim->count() > 0 && dims->count() == 0) error.dims = {train.dim};
      table->parsed() ? sketch::tabulate_error(error) : sketch::train(train);
    });
  });
}
