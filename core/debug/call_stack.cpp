#include "spool/core/debug/call_stack.h"

#include <execinfo.h>
#include <fmt/format.h>

#include <cstdint>
#include <span>

#ifdef SPOOL_HAS_LIBBACKTRACE
#include <backtrace.h>
#endif

namespace spool::detail {

CallStack CallStack::here() {
  CallStack stack;
  stack.count_ = backtrace(stack.addresses_.data(), static_cast<int>(stack.addresses_.size()));
  return stack;
}

#ifdef SPOOL_HAS_LIBBACKTRACE
namespace {

void ignore_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

bool is_library_file(std::string_view path) {
  constexpr std::string_view this_file = __FILE__;
  constexpr std::string_view root = this_file.substr(0, this_file.rfind("core/debug/"));
  if (path.starts_with(root)) {
    const std::string_view rest = path.substr(root.size());
    if (rest.starts_with("core/") || rest.starts_with("layers/")) return true;
  }
  for (const char* folder : {"/spool/core/", "/spool/layers/", "/include/c++/"}) {
    if (path.find(folder) != std::string_view::npos) return true;
  }
  return false;
}

/// Whether a mangled name is in the namespace spool or std.
bool is_library_symbol(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of("_ZNKRO"), name.size()));
  return name.starts_with("5spool") || name.starts_with("St");
}

struct Search {
  bool has_lines = false;
  std::string place;
};

/// Called for each function that was inlined at an address, from the innermost.
int take_line(void* data, std::uintptr_t /*address*/, const char* file, int line,
              const char* /*function*/) {
  Search& search = *static_cast<Search*>(data);
  search.has_lines = file != nullptr;
  if (file == nullptr || is_library_file(file)) return 0;
  search.place = fmt::format("at {}:{}", file, line);
  return 1;
}

void take_symbol(void* data, std::uintptr_t /*address*/, const char* name, std::uintptr_t /*start*/,
                 std::uintptr_t /*size*/) {
  if (name != nullptr && !is_library_symbol(name))
    static_cast<Search*>(data)->place = "from code that needs -g to show its line";
}

}  // namespace

std::string CallStack::users_line() const {
  static backtrace_state* const program = backtrace_create_state(nullptr, 1, ignore_error, nullptr);
  bool is_inside = false;  // a sanitizer's own frames come before Spool's
  for (void* returns_to : std::span(addresses_).first(count_)) {
    const std::uintptr_t call = reinterpret_cast<std::uintptr_t>(returns_to) - 1;
    Search search;
    backtrace_pcinfo(program, call, take_line, ignore_error, &search);
    if (!search.has_lines) backtrace_syminfo(program, call, take_symbol, ignore_error, &search);
    if (is_inside && !search.place.empty()) return search.place;
    is_inside = is_inside || search.place.empty();
  }
  return "from code that needs -g to show its line";
}
#else
std::string CallStack::users_line() const {
  return "from a line that only a Spool built with libbacktrace can show";
}
#endif

}  // namespace spool::detail
