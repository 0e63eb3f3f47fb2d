// usage: spool-extension-host MODULE

#include <dlfcn.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  void* module = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<double (*)()>(dlsym(module, "sum_on_cuda"))() == 3 ? 0 : 1;
}
