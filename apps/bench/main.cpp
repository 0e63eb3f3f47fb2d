#include "bench/bench.h"
#include "support/command_line.h"

int main(int argc, char** argv) {
  std::vector<std::string> names = bench::workload_names();
  bench::Options options;
  app::RuntimeFlags flags;

  return app::run_program("spool-bench", argc, argv, [&](CLI::App& program) {
    std::vector<std::string> choices = names;
    choices.insert(choices.end(), {"bandwidth", "lengths", "ranks"});
    program.description("Times training steps, and the founding layers' use of memory bandwidth.");
    program
        .add_option("WORKLOAD", names,
                    "What to time [default: all but bandwidth, lengths and ranks]")
        ->check(CLI::IsMember(choices));
    program.add_option("--inputs", options.inputs,
                       "A folder of <workload>.safetensors to start from and check against");
    program.add_option("--seconds", options.seconds, "How long to time each")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    app::add_runtime_flags(program, flags);
    program.callback([&] {
      for (const std::string& name : names) {
        if (name == "ranks") {
          bench::run_ranks(flags, options);
          continue;
        }
        const app::FlaggedRuntime runtime(flags);
        if (name == "bandwidth") {
          bench::run_bandwidth(options);
        } else if (name == "lengths") {
          bench::run_lengths(options);
        } else {
          bench::run_workload(name, options);
        }
      }
    });
  });
}
