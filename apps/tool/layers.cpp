#include <spool/core/layer/registry.h>

#include <algorithm>

#include "tool/commands.h"

namespace tool {
namespace {

using namespace spool;

/// `quote` goes around each name.
std::string ports_text(const Ports& ports, std::string_view quote) {
  std::string text;
  for (const Port& port : ports) {
    if (!text.empty()) text += ", ";
    text += fmt::format(fmt::runtime(port.is_list ? "{0}{1}0{0}, {0}{1}1{0}, ..." : "{0}{1}{0}"),
                        quote, port.name);
    if (port.is_optional) text += " (optional)";
    if (port.is_constant) text += port.is_hidden ? " (hidden)" : " (no gradient)";
  }
  return text;
}

std::string signature(const LayerInfo& info, std::string_view quote = "") {
  return fmt::format("{} -> {}", ports_text(info.inputs, quote), ports_text(info.outputs, quote));
}

void print_layer(const std::string& name) {
  const auto [info, parameters] = describe_layer(name);
  fmt::print("{}: {}\n\n{}\n", info.name, signature(info), info.description);
  if (!info.alias.empty()) fmt::print("Also called {}.\n", info.alias);
  for (const FieldInfo& field : parameters) {
    const std::string fallback =
        field.default_value.empty() ? "required" : "default " + field.default_value;
    fmt::print("\n  {}: {}; {}\n      {}\n", field.name, field.values, fallback, field.description);
  }
}

std::string table_cell(std::string_view text) {
  std::string cell;
  for (const char letter : text) cell.append(letter == '|' ? "\\" : "").push_back(letter);
  return cell;
}

}  // namespace

void print_layers(const std::string& name) {
  if (!name.empty()) return print_layer(name);
  const std::vector<std::string_view> names = layer_names();
  const std::size_t width = std::ranges::max(names, {}, &std::string_view::size).size();
  for (const std::string_view each : names)
    fmt::print("{:{}}  {}\n", each, width, signature(describe_layer(each).info));
}

void print_layer_reference() {
  fmt::print(
      "# Layer reference\n\n"
      "This page is the output of `spool layers --markdown`. Each layer is a function of the same "
      "name in\n"
      "`<spool/spool.h>`, with its parameters as arguments or in an options struct; the "
      "comparisons are\n"
      "operators. An axis may be negative. What is not said here is as in PyTorch.\n");
  for (const std::string_view name : layer_names()) {
    const auto [info, parameters] = describe_layer(name);
    fmt::print("\n## {}\n\n{}\n\n{}\n", name, signature(info, "`"), info.description);
    if (!info.alias.empty()) fmt::print("The registry also knows it as `{}`.\n", info.alias);
    if (!parameters.empty())
      fmt::print("\n| Parameter | Values | Default | Meaning |\n|---|---|---|---|\n");
    for (const FieldInfo& field : parameters) {
      fmt::print("| `{}` | {} | {} | {} |\n", field.name, field.values,
                 field.default_value.empty() ? "required" : field.default_value,
                 table_cell(field.description));
    }
  }
}

}  // namespace tool
