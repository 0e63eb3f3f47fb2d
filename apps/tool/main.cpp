#include "support/command_line.h"
#include "tool/commands.h"

int main(int argc, char** argv) {
  std::string name;
  bool markdown = false;
  tool::ApplyOptions options;
  tool::CheckOptions checking;

  return app::run_program("spool", argc, argv, [&](CLI::App& program) {
    program.description("Looks at Spool's layers and tensor files, and checks a device.");
    program.require_subcommand(0, 1);
    program.callback([&] {
      if (program.get_subcommands().empty())
        throw CLI::RequiredError("A command (layers, inspect, apply or check)");
    });

    CLI::App& layers = *program.add_subcommand("layers", "List the layers, or describe one");
    CLI::Option* one = layers.add_option("NAME", name, "The layer to describe");
    layers.add_flag("--markdown", markdown, "Print the whole layer reference")->excludes(one);
    layers.callback([&] { markdown ? tool::print_layer_reference() : tool::print_layers(name); });

    CLI::App& inspect =
        *program.add_subcommand("inspect", "List the tensors in a safetensors file");
    inspect.add_option("FILE", name, "The file")->required();
    inspect.callback([&] { tool::inspect(name); });

    CLI::App& apply = *program.add_subcommand("apply", "Run one layer on a safetensors file");
    apply.add_option("LAYER", options.layer, "Its name")->required();
    apply.add_option("PARAMETERS", options.settings, "Each as key=value");
    apply.add_option("--in", options.in, "Holds the inputs by name, and any grad.<output>")
        ->required();
    apply.add_option("--out", options.out, "Gets the outputs, and then grad.<input> too")
        ->required();
    apply.add_flag("--train", options.train, "Run in training mode");
    app::add_runtime_flags(apply, options.runtime);
    apply.callback([&] { tool::apply(options); });

    CLI::App& check =
        *program.add_subcommand("check", "Hold a device against the CPU, and print a report");
    check.add_option("PART", checking.part, "Run only the cases with this in their names");
    check.add_flag("--small", checking.small, "Use tiny sizes, and one dtype for each case");
    app::add_runtime_flags(check, checking.runtime);
    check.callback([&] { tool::check(checking); });
  });
}
