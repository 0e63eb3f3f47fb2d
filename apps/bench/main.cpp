#include <iostream>

#include "bench/bench.h"
#include "support/command_line.h"

namespace {

void run(const std::string& name, const std::string& mode, const bench::Options& options,
         const app::RuntimeFlags& flags) {
  if (name == "ranks") return bench::run_ranks(flags, options);
  if (name == "bandwidth" || name == "denormals" || name == "lengths" || name == "planning" ||
      name == "row-loops") {
    const app::FlaggedRuntime runtime(flags);
    if (name == "bandwidth") bench::run_bandwidth(options);
    if (name == "denormals") bench::run_denormals(options);
    if (name == "lengths") bench::run_lengths(options);
    if (name == "planning") bench::run_planning();
    if (name == "row-loops") bench::run_row_loops(options);
    return;
  }
  for (const bench::Execution execution : {bench::Execution::eager, bench::Execution::replayed}) {
    if (mode == (execution == bench::Execution::eager ? "replay" : "eager")) continue;
    const app::FlaggedRuntime runtime(flags);
    name == "long-training" ? bench::run_long_training(execution)
                            : bench::run_workload(name, execution, options);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> names = bench::workload_names();
  std::string mode = "both";
  bool lists = false;
  bench::Options options;
  app::RuntimeFlags flags;

  return app::run_program("spool-bench", argc, argv, [&](CLI::App& program) {
    std::vector<std::string> choices = names;
    choices.insert(choices.end(), {"bandwidth", "denormals", "lengths", "long-training", "planning",
                                   "ranks", "row-loops", "-"});
    program.description("Times training steps, planning, and layers' use of memory bandwidth.");
    program
        .add_option(
            "WORKLOAD", names,
            "What to time, or - for names from standard input [default: the training steps]")
        ->check(CLI::IsMember(choices));
    program.add_flag("--list", lists, "Only print the names");
    program.add_option("--mode", mode, "How to run a training step")
        ->check(CLI::IsMember({"eager", "replay", "both"}))
        ->capture_default_str();
    program.add_option("--inputs", options.inputs,
                       "A folder of <workload>.safetensors to start from and check against");
    program.add_option("--seconds", options.seconds, "How long to time each")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    app::add_runtime_flags(program, flags);
    program.callback([&] {
      for (const std::string& name : names) {
        if (lists) {
          fmt::print("{}\n", name);
        } else if (name != "-") {
          run(name, mode, options, flags);
        } else {
          for (std::string given; std::cin >> given;) run(given, mode, options, flags);
        }
      }
    });
  });
}
