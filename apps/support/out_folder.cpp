#include "support/out_folder.h"

#include <spool/core/error.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

namespace app {
namespace {

constexpr std::string_view metrics_file = "metrics.jsonl";

void put(const std::string& path, std::string_view text, std::ios::openmode mode) {
  std::ofstream file(path, std::ios::binary | mode);
  file << text;
  file.close();
  if (!file) spool::fail("cannot write {}: {}", path, std::generic_category().message(errno));
}

}  // namespace

OutFolder::OutFolder(std::string path) : path_(std::move(path)) {
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (error) spool::fail("cannot make the folder '{}': {}", path_, error.message());
  put(path_of(metrics_file), "", std::ios::app);
}

std::string OutFolder::path_of(std::string_view name) const {
  return std::filesystem::path(path_) / name;
}

void OutFolder::write(std::string_view name, std::string_view text) const {
  put(path_of(name), text, std::ios::trunc);
}

void OutFolder::log(const Metrics& metrics) {
  nlohmann::ordered_json line;
  for (const auto& [name, value] : metrics) {
    if (value.is_integer()) {
      line[name] = value.integer();
    } else {
      line[name] = value.real();
    }
  }
  put(path_of(metrics_file), line.dump() + "\n",
      std::exchange(has_logged_, true) ? std::ios::app : std::ios::trunc);
}

}  // namespace app
