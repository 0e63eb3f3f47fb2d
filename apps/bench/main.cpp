#include <iostream>

#include "bench/bench.h"
#include "bench/untimed.h"
#include "support/command_line.h"

namespace {

void run(const std::string& name, const std::string& mode, const bench::Options& options,
         const app::RuntimeFlags& flags) {
  if (name == "ranks") return bench::run_ranks(flags, options);
  if (name == "bandwidth" || name == "denormals" || name == "lengths" || name == "planning" ||
      name == "row-loops" || bench::is_shape_name(name)) {
    const app::FlaggedRuntime runtime(flags);
    if (name == "bandwidth") bench::run_bandwidth(options);
    if (name == "denormals") bench::run_denormals(options);
    if (name == "lengths") bench::run_lengths(options);
    if (name == "planning") bench::run_planning();
    if (name == "row-loops") bench::run_row_loops(options);
    if (bench::is_shape_name(name)) bench::run_shape(name, options);
    return;
  }
  if (options.rehearses) return bench::run_rehearsal(name, flags, options);
  if (mode == "cost" || mode == "bits") {
    const app::FlaggedRuntime runtime(flags);
    return mode == "cost" ? bench::run_cost(name, options) : bench::run_bits(name, options);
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
    for (const std::string& name : bench::gpu_workload_names()) choices.push_back(name);
    choices.insert(choices.end(), {"bandwidth", "denormals", "lengths", "long-training", "planning",
                                   "ranks", "row-loops", "shapes", "-"});
    const CLI::Validator is_shape(
        [](const std::string& name) { return bench::is_shape_name(name) ? "" : "nor a shape"; },
        "SHAPE");
    program.description("Times training steps, planning, and layers' use of memory bandwidth.");
    program
        .add_option(
            "WORKLOAD", names,
            "What to time, or - for names from standard input [default: the steps that suit a CPU]")
        ->check(CLI::IsMember(choices) | is_shape);
    program.add_flag("--list", lists, "Only print the names");
    program
        .add_option(
            "--mode", mode,
            "How to run a training step; or count its launches, or hash the weights it leaves")
        ->check(CLI::IsMember({"eager", "replay", "both", "cost", "bits"}))
        ->capture_default_str();
    program.add_option("--inputs", options.inputs,
                       "A folder of <workload>.safetensors to start from and check against");
    program.add_option("--seconds", options.seconds, "How long to time each")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    program.add_option("--steps", options.least_steps, "The fewest steps of a workload to time")
        ->check(CLI::Range(1, 1'000'000))
        ->capture_default_str();
    program.add_option("--batch", options.batch, "Another batch size for gpt2 or resnet18")
        ->check(CLI::Range(1, 1'000'000));
    program.add_flag("--rehearse", options.rehearses,
                     "Find out, on one core, how well a replayed step divides among --threads");
    app::add_runtime_flags(program, flags);
    program.callback([&] {
      const auto take = [&](const std::string& name) {
        for (const std::string& each : name == "shapes" ? bench::shape_names() : std::vector{name})
          lists ? fmt::print("{}\n", each) : run(each, mode, options, flags);
      };
      for (const std::string& name : names) {
        if (name != "-") take(name);
        for (std::string given; name == "-" && std::cin >> given;) take(given);
      }
    });
  });
}
