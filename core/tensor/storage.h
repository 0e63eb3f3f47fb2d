#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "spool/core/tensor/device.h"

namespace spool {

/// Memory from a backend, with the function that gives it back.
using MemoryBlock = std::unique_ptr<void, void (*)(void*)>;

namespace detail {

class Allocator;
struct ParameterState;

/// The memory behind a tensor and its views. The allocator caches these whole.
struct alignas(64) Storage {
  std::atomic<std::int64_t> owners{0};
  std::uint64_t version = 0;       // advances with every write
  Allocator* allocator = nullptr;  // null if the memory is borrowed from the caller
  Storage* next_free = nullptr;
  int size_class = 0;
  int name = 0;  // not 0 for a placeholder, which replay records with and which has no memory
  MemoryBlock block{nullptr, nullptr};
  Device device;
  std::shared_ptr<ParameterState> parameter;
};

/// Called for the last owner, on any thread.
void release(Storage* storage) noexcept;

/// An owner of a `Storage`. Unlike a shared_ptr it needs no allocation of its own.
class StorageRef {
 public:
  constexpr StorageRef() = default;
  /// Becomes the first owner.
  explicit StorageRef(Storage* storage) : storage_(storage) {
    storage->owners.store(1, std::memory_order_relaxed);
  }
  StorageRef(const StorageRef& other) : storage_(other.storage_) {
    if (storage_ != nullptr) storage_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_ == nullptr) return;
    if (is_sole() || storage_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      release(storage_);
    }
  }

  Storage* get() const { return storage_; }
  Storage* operator->() const { return storage_; }
  explicit operator bool() const { return storage_ != nullptr; }
  bool is_sole() const { return storage_->owners.load(std::memory_order_acquire) == 1; }

 private:
  Storage* storage_ = nullptr;
};

}  // namespace detail
}  // namespace spool
