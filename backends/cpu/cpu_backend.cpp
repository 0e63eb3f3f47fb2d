#include "spool/backends/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "spool/backends/cpu/parallel.h"

namespace spool::detail::cpu {
namespace {

std::size_t bytes_of(const Tensor& tensor) { return tensor.count() * size_of(tensor.dtype()); }

// The priority puts this before the constructors of a program's globals, which may make tensors.
[[gnu::constructor(101)]] void register_cpu() {
  register_backend("cpu", [](const Device& device) -> std::unique_ptr<Backend> {
    if (device.index() != 0) fail("there is no device '{}': the host is 'cpu'", device);
    return std::make_unique<CpuBackend>(device);
  });
}

}  // namespace

CpuBackend::CpuBackend(const Device& device, int threads)
    : Backend(device, threads > 0 ? threads : default_threads()) {}

MemoryBlock CpuBackend::allocate(std::int64_t bytes) {
  constexpr std::int64_t huge_page = 2 << 20;
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes < huge_page ? 64 : huge_page, bytes) != 0) memory = nullptr;
#ifdef MADV_HUGEPAGE
  if (memory != nullptr && bytes >= huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {memory, std::free};
}

void CpuBackend::copy_from_host(const void* source, const Tensor& target) {
  if (target.count() > 0) std::memcpy(target.address(), source, bytes_of(target));
}

void CpuBackend::copy_to_host(const Tensor& source, void* target) {
  if (source.count() > 0) std::memcpy(target, source.address(), bytes_of(source));
}

}  // namespace spool::detail::cpu
