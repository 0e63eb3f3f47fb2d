#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

namespace spool::detail {

/// Writes beside a path, and takes its place only when all is on the disk. Until then, and if
/// anything fails, what was at the path stays as it was. Writers of one path take turns.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void overwrite(std::int64_t offset, std::string_view bytes);
  void commit();

 private:
  struct Descriptor {
    explicit Descriptor(int opened) : number(opened) {}
    ~Descriptor();
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;

    int number;
  };

  std::filesystem::path follow_links() const;
  bool try_to_own_temporary();
  [[noreturn]] void refuse(std::string_view cause) const;
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path target_;  // with links followed
  std::filesystem::path temporary_;
  std::optional<std::filesystem::perms> permissions_;  // of the file that is replaced
  std::unique_ptr<Descriptor> file_;
  std::int64_t size_ = 0;
  bool is_committed_ = false;
};

}  // namespace spool::detail
