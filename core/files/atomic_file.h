#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

namespace spool::detail {

/// Writes beside a path, and takes its place only when all is on the disk. Until then, and if
/// anything fails, what was at the path stays as it was.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void refuse(std::string_view cause) const;
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path target_;  // with links followed
  std::filesystem::path temporary_;
  std::FILE* file_ = nullptr;
};

}  // namespace spool::detail
