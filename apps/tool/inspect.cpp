#include <fmt/ranges.h>
#include <spool/core/files/safetensors.h>

#include <algorithm>

#include "tool/commands.h"

namespace tool {
namespace {

/// With control characters escaped, so that a file cannot steer the terminal.
std::string printable(const std::string& text) {
  const bool is_plain =
      std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; });
  return is_plain && !text.empty() ? text : fmt::format("{:?}", text);
}

}  // namespace

void inspect(const std::string& path) {
  const spool::TensorFile file(path);
  std::size_t width = 0;
  for (const auto& [name, entry] : file.entries())
    width = std::clamp<std::size_t>(name.size(), width, 60);

  std::int64_t bytes = 0;
  for (const auto& [name, entry] : file.entries()) {
    const std::string type =
        entry.dtype ? std::string(to_string(*entry.dtype)) : printable(entry.type);
    fmt::print("{:{}}  {:4}  [{}]\n", printable(name), width, type, fmt::join(entry.sizes, ", "));
    bytes += entry.bytes;
  }
  fmt::print("{} tensor(s), {} bytes\n", file.entries().size(), bytes);
  for (const auto& [key, value] : file.metadata())
    fmt::print("metadata {}: {}\n", printable(key), printable(value));
}

}  // namespace tool
