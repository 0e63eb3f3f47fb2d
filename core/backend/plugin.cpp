#include "spool/core/backend/plugin.h"

#include <string>

namespace spool::detail {
namespace {

/// A plugin calls Spool, but cannot see its symbols if Spool is part of a module that was opened
/// with RTLD_LOCAL, as Python's extensions are. Opening that module again makes them global. If
/// Spool is part of the program itself, they already are, and this finds nothing to open.
void make_own_symbols_global() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&make_own_symbols_global), &own) != 0)
    dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

}  // namespace

void* find_in_plugin(std::string_view name, const char* symbol) {
  make_own_symbols_global();
  void* library = dlopen(("libspool-" + std::string(name) + ".so").c_str(), RTLD_NOW);
  return library != nullptr ? dlsym(library, symbol) : nullptr;
}

}  // namespace spool::detail
