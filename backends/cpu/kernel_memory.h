#pragma once

#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

/// Memory for a kernel to work in, which grows to the largest request. Kernels keep one for each
/// thread, where it stays in that thread's cache.
class KernelMemory {
 public:
  /// Aligned to a cache line, and good until the next call.
  template <class T>
  T* hold(std::int64_t count) {
    const std::size_t lines = count * sizeof(T) / sizeof(Line) + 1;
    if (lines_.size() < lines) lines_ = std::vector<Line>(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> lines_;
};

}  // namespace spool::detail::cpu
