#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

/// A temporary folder, with the name of a file in it.
struct Folder {
  Folder() { std::filesystem::create_directory(root); }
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

  std::filesystem::path root =
      std::filesystem::temp_directory_path() / fmt::format("spool-test-{}", getpid());
  std::string file = root / "file";
};
