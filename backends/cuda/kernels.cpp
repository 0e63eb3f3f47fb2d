#include "spool/backends/cuda/kernels.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "spool/backends/cuda/disk_cache.h"
#include "spool/backends/cuda/embedded.h"
#include "spool/backends/cuda/kernel_calls.h"
#include "spool/core/error.h"

namespace spool::detail::cuda {
namespace {

using Options = std::vector<const char*>;

template <class Make>
cudaKernel_t remembered(const std::string& key, const Make& make) {
  static std::mutex mutex;
  static std::unordered_map<std::string, cudaKernel_t> kernels;
  std::unique_lock guard(mutex);
  if (const auto found = kernels.find(key); found != kernels.end()) return found->second;
  guard.unlock();
  cudaKernel_t kernel = make();
  guard.lock();
  return kernels.try_emplace(key, kernel).first->second;
}

/// NVRTC opens its companion library by name, and so misses it in a toolkit that is outside the
/// loader's path. It does find one that is loaded already.
void load_nvrtc_builtins() {
  Dl_info nvrtc{};
  dladdr(reinterpret_cast<void*>(nvrtcVersion), &nvrtc);
  std::filesystem::path path = nvrtc.dli_fname;
  dlopen(path.replace_filename("libnvrtc-builtins.so." + nvrtc_version()).c_str(), RTLD_NOW);
}

/// Machine code if NVRTC knows the GPU. For a newer GPU it is PTX, which the driver compiles.
std::string target_for(int architecture) {
  static const std::vector<int> known = [] {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count), "list its GPUs");
    std::vector<int> ascending(count);
    check(nvrtcGetSupportedArchs(ascending.data()), "list its GPUs");
    return ascending;
  }();
  if (architecture < known.front()) {
    fail("the GPU is sm_{}, and NVRTC {} needs sm_{} or later", architecture, nvrtc_version(),
         known.front());
  }
  const int nearest = *std::prev(std::ranges::upper_bound(known, architecture));
  return fmt::format("--gpu-architecture={}_{}", nearest == architecture ? "sm" : "compute",
                     nearest);
}

std::string compile(const std::string& source, const Options& options) {
  load_nvrtc_builtins();
  std::vector<const char*> texts;
  std::vector<const char*> names;
  for (const Header& header : formula_headers()) {
    texts.push_back(header.text);
    names.push_back(header.name);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "formula.cu", static_cast<int>(texts.size()),
                           texts.data(), names.data()),
        "take a formula");
  const Owned<nvrtcProgram*, nvrtcDestroyProgram> owner(&program);

  const nvrtcResult status =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  std::size_t size = 0;
  if (status != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size), "give its log");
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()), "give its log");
    fail("NVRTC cannot compile a formula with {}: {}\n{}", fmt::to_string(fmt::join(options, " ")),
         nvrtcGetErrorString(status), log.c_str());
  }
  check(nvrtcGetCUBINSize(program, &size), "give a kernel");
  const bool is_ptx = size == 0;
  if (is_ptx) check(nvrtcGetPTXSize(program, &size), "give a kernel");
  std::string code(size, '\0');
  check((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, code.data()), "give a kernel");
  return code;
}

/// What a kernel depends on besides its source and options.
std::string describe_compiler() {
  std::string headers;
  for (const Header& header : formula_headers()) headers += header.text;
  return fmt::format("NVRTC {}, headers {:x}", nvrtc_version(), std::hash<std::string>()(headers));
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "give its version");
  return fmt::format("{}.{}", major, minor);
}

cudaKernel_t built_kernel(const std::string& name) {
  static CUlib_st* const library = load_kernels(kernels_fatbin());
  return remembered(name, [&] { return kernel_in(library, name); });
}

cudaKernel_t compiled_kernel(const std::string& source, const std::string& name, int architecture) {
  static const std::string compiler = describe_compiler();
  const std::string target = target_for(architecture);
  // Left to fuse as it likes, the compiler could round one value differently in two stages.
  const Options options = {target.c_str(), "--std=c++17", "--fmad=false"};
  const std::string key = fmt::format("{}, {}\n{}", compiler, fmt::join(options, " "), source);
  return remembered(key, [&] {
    std::optional<std::string> code = read_cached(key);
    if (!code) write_cached(key, code.emplace(compile(source, options)));
    return kernel_in(load_kernels(code->data()), name);
  });
}

}  // namespace spool::detail::cuda
