#include "library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace simulated {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t fatbin_magic = 0xBA55ED50;

struct Header {
  std::uint32_t magic = 0x53494D55;
  std::uint32_t size = 0;
};

/// No two have one name, by which the loader would take them for one library.
class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view bytes = {}) {
    static std::atomic<int> count = 0;
    path_ = fs::temp_directory_path() /
            ("spool-kernel-" + std::to_string(getpid()) + "-" + std::to_string(count++));
    std::ofstream(path_, std::ios::binary) << bytes;
  }
  ~TemporaryFile() { unlink(path_.c_str()); }

  const fs::path& path() const { return path_; }
  std::string read() const {
    return (std::ostringstream() << std::ifstream(path_, std::ios::binary).rdbuf()).str();
  }

 private:
  fs::path path_;
};

}  // namespace

std::optional<std::string> compile_library(const std::string& source, std::string& log) {
  // NVRTC opens its companion by name, and misses it in a toolkit outside the loader's path.
  if (dlopen("libnvrtc-builtins.so.0.0", RTLD_NOW | RTLD_NOLOAD) == nullptr) {
    log = "failed to open libnvrtc-builtins.so.0.0";
    return std::nullopt;
  }
  const TemporaryFile input(source), output, messages;
  std::ostringstream command;
  command << SIMULATED_COMPILER << " -O0 " << input.path() << " -o " << output.path() << " 2>"
          << messages.path();
  // NOLINTNEXTLINE(bugprone-command-processor): the paths are our own, and quoted
  const int status = std::system(command.str().c_str());
  log = messages.read();
  if (status != 0) return std::nullopt;
  const std::string library = output.read();
  const Header header{.size = static_cast<std::uint32_t>(library.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + library;
}

void* load_library(const void* code) {
  Header header;
  std::memcpy(&header, code, sizeof header);
  if (header.magic == fatbin_magic) return dlopen(SIMULATED_BUILT_KERNELS, RTLD_NOW);
  if (header.magic != Header().magic) return nullptr;
  const TemporaryFile library({static_cast<const char*>(code) + sizeof header, header.size});
  return dlopen(library.path().c_str(), RTLD_NOW);
}

}  // namespace simulated
