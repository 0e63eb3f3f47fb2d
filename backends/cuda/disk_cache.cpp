// An entry is the hash of what follows, the key, and the value.

#include "spool/backends/cuda/disk_cache.h"

#include <sys/stat.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "spool/core/error.h"
#include "spool/core/files/atomic_file.h"

namespace spool::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_size = 16;

std::string digest_of(std::string_view bytes) {
  return fmt::format("{:0{}x}", std::hash<std::string_view>()(bytes), digest_size);
}

/// Empty if the environment names no folder.
fs::path entry_for(std::string_view key) {
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "spool"}, {"HOME", ".cache/spool"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && fs::path(folder).is_absolute())
      return fs::path(folder) / below / (digest_of(key) + ".kernel");
  }
  return {};
}

/// Only its owner may enter, since entries are code that will be run. Missing parents are made so
/// too.
void create_private_folder(const fs::path& folder) {
  if (folder.empty() || fs::exists(folder)) return;
  create_private_folder(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);
}

}  // namespace

std::optional<std::string> read_cached(std::string_view key) {
  std::ostringstream whole;
  whole << std::ifstream(entry_for(key), std::ios::binary).rdbuf();
  const std::string_view entry = whole.view();
  if (entry.size() < digest_size) return std::nullopt;
  const std::string_view rest = entry.substr(digest_size);
  if (!entry.starts_with(digest_of(rest)) || !rest.starts_with(key)) return std::nullopt;
  return std::string(rest.substr(key.size()));
}

void write_cached(std::string_view key, std::string_view value) {
  const std::string rest = std::string(key).append(value);
  const fs::path path = entry_for(key);
  try {
    create_private_folder(path.parent_path());
    AtomicFile file(path);
    file.write(digest_of(rest));
    file.write(rest);
    file.commit();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): see the header
  }
}

}  // namespace spool::detail::cuda
