#include "spool/core/files/atomic_file.h"

#include <unistd.h>

#include <cerrno>
#include <random>
#include <utility>

#include "spool/core/error.h"

namespace spool::detail {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) refuse("it is not a regular file");
  target_ = fs::weakly_canonical(path, error);
  if (error) refuse(error.message());

  temporary_ = target_.parent_path() / fmt::format(".spool-{:08x}.tmp", std::random_device()());
  file_ = std::fopen(temporary_.c_str(), "wbx");
  check(file_ != nullptr);
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), error);
}

AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
  std::error_code ignored;
  fs::remove(temporary_, ignored);
}

void AtomicFile::write(std::string_view bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void AtomicFile::commit() {
  check(std::fflush(file_) == 0 && fsync(fileno(file_)) == 0);
  check(std::fclose(std::exchange(file_, nullptr)) == 0);
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) refuse(std::generic_category().message(errno));
}

void AtomicFile::refuse(std::string_view cause) const {
  fail("cannot write {}: {}", path_.string(), cause);
}

}  // namespace spool::detail
