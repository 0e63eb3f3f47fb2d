#include "spool/core/files/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "spool/core/error.h"

namespace spool::detail {

namespace fs = std::filesystem;

AtomicFile::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) refuse("it is not a regular file");
  target_ = follow_links();

  // Every writer of one path uses one name, so what a killed one left is taken over by the next.
  temporary_ = target_;
  temporary_.replace_filename(fmt::format(".spool-{:x}.tmp", fs::hash_value(target_.filename())));
  while (!try_to_own_temporary()) {
  }
  check(ftruncate(file_->number, 0) == 0);
  if (!fs::exists(old)) return;
  permissions_ = old.permissions();
  fs::permissions(temporary_, old.permissions() | fs::perms::owner_write, error);
}

// `weakly_canonical` leaves a link whose target does not exist yet, and renaming would replace it.
fs::path AtomicFile::follow_links() const {
  constexpr int most_links = 40;  // as in Linux
  std::error_code error;
  fs::path path = fs::absolute(path_, error);
  for (int n = 0; n < most_links && fs::is_symlink(fs::symlink_status(path, error)); ++n)
    path = path.parent_path() / fs::read_symlink(path, error);
  path = fs::weakly_canonical(path, error);
  if (error) refuse(error.message());
  return path;
}

// The writer that held the lock before has renamed or removed the file that it locked.
bool AtomicFile::try_to_own_temporary() {
  file_ = std::make_unique<Descriptor>(
      open(temporary_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  check(file_->number >= 0);
  if (flock(file_->number, LOCK_EX) != 0 && errno == EINTR) return false;
  struct stat locked{};
  struct stat named{};
  check(fstat(file_->number, &locked) == 0);
  return lstat(temporary_.c_str(), &named) == 0 && named.st_ino == locked.st_ino;
}

AtomicFile::~AtomicFile() {
  if (!is_committed_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  overwrite(size_, bytes);
  size_ += std::ssize(bytes);
}

void AtomicFile::overwrite(std::int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file_->number, bytes.data(), bytes.size(), offset);
    check(written >= 0);
    bytes.remove_prefix(written);
    offset += written;
  }
}

void AtomicFile::commit() {
  check(fsync(file_->number) == 0);
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  is_committed_ = true;
  // The file is whole by now, so a file system that cannot do these is no reason to fail.
  if (permissions_) fchmod(file_->number, static_cast<mode_t>(*permissions_));
  fsync(Descriptor(open(target_.parent_path().c_str(), O_RDONLY | O_CLOEXEC)).number);
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) refuse(std::generic_category().message(errno));
}

void AtomicFile::refuse(std::string_view cause) const {
  fail("cannot write {}: {}", path_.string(), cause);
}

}  // namespace spool::detail
