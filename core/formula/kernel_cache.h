#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>

namespace spool {

/// What a backend compiled a formula for. The meaning of `traits` is up to that backend.
struct KernelKey {
  const void* owner = nullptr;            ///< an address that only this kind of backend uses
  std::array<std::uint8_t, 24> traits{};  ///< such as the operands' dtypes
};

/// The base of whatever a backend compiles a formula into.
class CompiledKernel {
 public:
  virtual ~CompiledKernel() = default;

 private:
  friend class KernelCache;
  KernelKey key_;
  const CompiledKernel* next_ = nullptr;
};

/// The kernels of one formula: a short list that only grows, so that threads read it unlocked.
class KernelCache {
 public:
  KernelCache() = default;
  KernelCache(const KernelCache&) = delete;
  KernelCache& operator=(const KernelCache&) = delete;
  ~KernelCache() {
    for (const CompiledKernel* kernel = first_.load(); kernel != nullptr;) {
      const std::unique_ptr<const CompiledKernel> owned(kernel);
      kernel = kernel->next_;
    }
  }

  /// Null if there is no kernel for this key.
  const CompiledKernel* find(const KernelKey& key) const {
    const CompiledKernel* kernel = first_.load(std::memory_order_acquire);
    while (kernel != nullptr && std::memcmp(&kernel->key_, &key, sizeof key) != 0) {
      kernel = kernel->next_;
    }
    return kernel;
  }

  /// Keeps the kernel as long as the formula lives, and returns it.
  const CompiledKernel* insert(const KernelKey& key, std::unique_ptr<CompiledKernel> kernel) {
    kernel->key_ = key;
    while (!first_.compare_exchange_weak(kernel->next_, kernel.get())) {
    }
    return kernel.release();
  }

 private:
  std::atomic<const CompiledKernel*> first_{nullptr};
};

}  // namespace spool
