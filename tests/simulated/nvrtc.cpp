// NVRTC, done by the host's compiler. If SIMULATED_PROGRAMS names a folder, each program is also
// left there for the real one: its options, its source, and each header's name and text, with a
// zero byte after each.

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "device.h"
#include "library.h"

struct _nvrtcProgram {
  std::string source;
  std::map<std::string, std::string> headers;
  std::string log;
  std::string code;
  bool is_ptx = false;
};

namespace {

constexpr std::array architectures = {75, 80, 90};

/// `text` with each header in place of its first `#include`. Later ones find it emptied.
std::string with_headers(const std::string& text, std::map<std::string, std::string>& headers) {
  constexpr std::string_view include = "#include \"";
  std::string result;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(include)) {
      const std::string name = line.substr(include.size(), line.size() - include.size() - 1);
      line = headers.contains(name) ? with_headers(std::exchange(headers[name], ""), headers)
                                    : "#error there is no header " + name;
    }
    result += line + '\n';
  }
  return result;
}

/// The name after `__launch_bounds__(...)`, in a source with one kernel.
std::string kernel_in(const std::string& source) {
  std::istringstream rest(source.substr(source.find(')', source.find("__launch_bounds__")) + 1));
  std::string name;
  std::getline(rest >> std::ws, name, '(');
  return name;
}

void keep_for_real_compiler(const _nvrtcProgram& program, const std::string& options) {
  const char* folder = std::getenv("SIMULATED_PROGRAMS");
  if (folder == nullptr) return;
  std::filesystem::create_directories(folder);
  std::ofstream file(std::filesystem::path(folder) /
                     std::to_string(std::hash<std::string>()(options + program.source)));
  file << options << '\0' << program.source << '\0';
  for (const auto& [name, text] : program.headers) file << name << '\0' << text << '\0';
}

}  // namespace

const char* nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR unknown";
}

// No real one has these versions, so the two never share an entry of the backend's cache.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = simulated::does_work() ? 0 : 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* numArchs) {
  *numArchs = architectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* supportedArchs) {
  std::ranges::copy(architectures, supportedArchs);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char* /*name*/,
                               int numHeaders, const char* const* headers,
                               const char* const* includeNames) {
  *prog = new _nvrtcProgram;
  (*prog)->source = src;
  for (int n = 0; n < numHeaders; ++n) (*prog)->headers[includeNames[n]] = headers[n];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  delete std::exchange(*prog, nullptr);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  std::string all_options;
  for (int n = 0; n < numOptions; ++n) all_options += std::string(options[n]) + ' ';
  const auto is_target = [&](int n) {
    return all_options.find('_' + std::to_string(n) + ' ') != std::string::npos;
  };
  const auto* target = std::ranges::find_if(architectures, is_target);
  if (target == architectures.end()) return NVRTC_ERROR_INVALID_OPTION;
  prog->is_ptx = all_options.find("=compute_") != std::string::npos;
  keep_for_real_compiler(*prog, all_options);

  std::map<std::string, std::string> headers = prog->headers;
  const std::string source = "#define __CUDA_ARCH__ " + std::to_string(10 * *target) + "\n" +
                             with_headers(prog->source, headers) + "SIMULATE(" +
                             kernel_in(prog->source) + ");\n";
  const std::optional<std::string> code =
      simulated::does_work() ? simulated::compile_library(source, prog->log) : "no code";
  prog->code = code.value_or("");
  return code ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, std::size_t* logSizeRet) {
  *logSizeRet = prog->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char* log) {
  std::memcpy(log, prog->log.c_str(), prog->log.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, std::size_t* ptxSizeRet) {
  *ptxSizeRet = prog->code.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char* ptx) {
  prog->code.copy(ptx, prog->code.size());
  return NVRTC_SUCCESS;
}

// A virtual architecture has no machine code.
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, std::size_t* cubinSizeRet) {
  *cubinSizeRet = prog->is_ptx ? 0 : prog->code.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) {
  if (!prog->is_ptx) prog->code.copy(cubin, prog->code.size());
  return NVRTC_SUCCESS;
}
