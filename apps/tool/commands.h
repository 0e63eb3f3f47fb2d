#pragma once

#include <string>
#include <vector>

#include "support/runtime_flags.h"

namespace tool {

/// One layer in full, or with no name a line for each.
void print_layers(const std::string& name);
/// The text of docs/layers.md.
void print_layer_reference();

void inspect(const std::string& path);

struct ApplyOptions {
  std::string layer;
  std::vector<std::string> settings;
  std::string in;
  std::string out;
  bool train = false;
  app::RuntimeFlags runtime;
};
void apply(const ApplyOptions& options);

struct CheckOptions {
  std::string part;  ///< of the names of the cases to run
  bool small = false;
  app::RuntimeFlags runtime;
};
/// Prints a report, and throws if the device disagrees with the CPU.
void check(const CheckOptions& options);

}  // namespace tool
