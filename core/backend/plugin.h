#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#define SPOOL_QUOTED(name) #name
#define SPOOL_TEXT_OF(macro) SPOOL_QUOTED(macro)

namespace spool::detail {

/// Loads libspool-NAME.so for good, and calls its entry point. That has Spool's version in its
/// name, since the library shares Spool's types and calls its functions. Null if `dlerror` has a
/// reason.
template <class Factory>
Factory load_plugin(std::string_view name, const char* entry_name) {
  void* library = dlopen(fmt::format("libspool-{}.so", name).c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, entry_name) : nullptr;
  return entry != nullptr ? reinterpret_cast<Factory (*)()>(entry)() : nullptr;
}

}  // namespace spool::detail
