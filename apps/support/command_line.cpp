#include "support/command_line.h"

#include <unistd.h>

#include <cstdio>

namespace app {

void add_runtime_flags(CLI::App& app, RuntimeFlags& flags) {
  add_number(app, "--seed", flags.seed, "Seed of all random numbers", std::uint64_t{0})
      ->capture_default_str();
  add_number(app, "--threads", flags.threads,
             fmt::format("Threads to use [default: {}]",
                         flags.threads == 0 ? "all cores" : std::to_string(flags.threads)),
             1, spool::max_threads);
  app.add_option("--device", flags.device, "Where to compute")->capture_default_str();
}

void add_out_file(CLI::App& app, std::string& path, const std::string& help) {
  app.add_option("--out", path, help)->check([](const std::string& text) {
    const std::filesystem::path file = std::filesystem::absolute(text);
    const bool is_fit = !is_directory(file) && access(file.parent_path().c_str(), W_OK) == 0;
    return is_fit ? "" : text + " is no file's name, or is in no folder that can be written";
  });
}

void add_run_flags(CLI::App& app, RunFlags& flags) {
  app.add_option("--out", flags.out, "Gets the checkpoint, the metrics and the pictures")
      ->capture_default_str();
  add_number(app, "--save-every", flags.save_every, "Steps between checkpoints", std::int64_t{1})
      ->capture_default_str();
  app.add_flag("--resume", flags.resume, "Go on from the checkpoint in --out, with its flags");
  app.add_flag("--tensorboard", flags.tensorboard,
               "Also write the metrics for TensorBoard, in --out");
  app.add_flag("--replay,!--no-replay", flags.replay,
               "Run each step from a recorded plan, which is faster [default: on]");
}

int run_program(const std::string& name, int argc, char** argv,
                const std::function<void(CLI::App&)>& define) {
  try {
    CLI::App app("", name);
    define(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app.exit(help);
    }
    if (std::fflush(stdout) != 0) spool::fail("cannot write to standard output");
    return 0;
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "%s: %s (see --help)\n", name.c_str(), error.what());
    return 2;
  } catch (const Interrupted& stop) {
    if (*stop.what() != '\0') std::fprintf(stderr, "%s: %s\n", name.c_str(), stop.what());
    return 128 + stop.signal;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
    return 1;
  }
}

int run_example(const std::string& name, int argc, char** argv,
                const std::function<std::function<void()>(CLI::App&)>& define) {
  RuntimeFlags flags;
  return run_program(name, argc, argv, [&](CLI::App& program) {
    program.option_defaults()->always_capture_default();
    program.callback([&flags, work = define(program)] {
      const FlaggedRuntime runtime(flags);
      work();
    });
    program.option_defaults()->always_capture_default(false);
    add_runtime_flags(program, flags);
  });
}

}  // namespace app
