#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

/// A temporary folder, with the name of a file in it.
struct Folder {
  explicit Folder(const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : root(parent / fmt::format("spool-test-{}", getpid())) {
    std::filesystem::create_directory(root);
  }
  ~Folder() { std::filesystem::remove_all(root); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  const std::string& holding(const std::string& bytes) const {
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }
  std::string contents() const {
    return (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
  }

  std::filesystem::path root;
  std::string file = root / "file";
};

/// Where a test leaves files for another project's reader: in $SPOOL_TEST_OUTPUT, which the scripts
/// of tests/interop set, or else in `temporary`.
inline std::filesystem::path output_folder(const Folder& temporary) {
  const char* named = std::getenv("SPOOL_TEST_OUTPUT");
  return named != nullptr ? std::filesystem::path(named) : temporary.root;
}
