#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <functional>
#include <limits>

#include "support/run_flags.h"
#include "support/runtime_flags.h"

namespace app {

/// An option that takes whole numbers within bounds, in decimal. CLI11 by itself would read 010 as
/// octal, and wrap -1 around.
template <class Value, class Number>
CLI::Option* add_number(CLI::App& app, const std::string& name, Value& value,
                        const std::string& help, Number least,
                        Number most = std::numeric_limits<Number>::max()) {
  const auto check = [=](std::string& text) -> std::string {
    Number number{};
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || stop != text.data() + text.size() || number < least ||
        number > most) {
      return fmt::format("expected a whole number from {} to {}, not '{}'", least, most, text);
    }
    text = std::to_string(number);
    return {};
  };
  return app.add_option(name, value, help)->transform(CLI::Validator(check, ""))->type_name("N");
}

void add_runtime_flags(CLI::App& app, RuntimeFlags& flags);
void add_run_flags(CLI::App& app, RunFlags& flags);

/// Adds --out for a file that is written only after the work, and checks at once that it can be.
void add_out_file(CLI::App& app, std::string& path, const std::string& help);

/// The body of `main`. `define` adds the options and callbacks. The exit status is 2 for a mistake
/// on the command line, 1 for any other error, and 128 more than the signal for a run that was
/// stopped, each with one message on standard error.
int run_program(const std::string& name, int argc, char** argv,
                const std::function<void(CLI::App&)>& define);

/// The same for a program without subcommands. `define` adds its options and returns its work,
/// which is run on the runtime that the usual flags ask for.
int run_example(const std::string& name, int argc, char** argv,
                const std::function<std::function<void()>(CLI::App&)>& define);

}  // namespace app
