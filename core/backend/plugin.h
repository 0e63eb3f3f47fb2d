#pragma once

#include <dlfcn.h>

#include <string_view>

#define SPOOL_QUOTED(name) #name
#define SPOOL_TEXT_OF(macro) SPOOL_QUOTED(macro)

namespace spool::detail {

/// Loads libspool-NAME.so, which is never unloaded, and finds a symbol in it. Returns null on
/// failure, and `dlerror` then gives the reason.
void* find_in_plugin(std::string_view name, const char* symbol);

/// Loads a plugin and calls its entry point, or returns null as above. The entry point has Spool's
/// version in its name, since the plugin shares Spool's types and calls its functions.
template <class Factory>
Factory load_plugin(std::string_view name, const char* entry_name) {
  void* entry = find_in_plugin(name, entry_name);
  return entry != nullptr ? reinterpret_cast<Factory (*)()>(entry)() : nullptr;
}

}  // namespace spool::detail
