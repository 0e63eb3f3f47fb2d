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

/// What `grad`, `vmap` and their relatives have made of a storage.
enum class Tracking : std::uint8_t {
  none,
  differentiated,  // every use must go through the backend, where they see it
  per_sample,      // it stands for each sample in turn, and its own memory means nothing
};

/// The memory behind a tensor and its views. The allocator caches these whole.
struct alignas(64) Storage {
  std::atomic<std::int64_t> owners{0};
  std::uint64_t version = 0;       // advances with every write
  Allocator* allocator = nullptr;  // null if the memory is borrowed from the caller
  Storage* next_free = nullptr;
  int size_class = 0;
  // Not 0 for a placeholder, which stands for a tensor in a replayed body and has no memory. It is
  // negative if the replayed call has failed, so that no values will ever come.
  int name = 0;
  std::uint64_t serial = 0;  // tells the uses of one cached block apart
  bool is_kept = false;      // a placeholder that a tape needs, so it must not be overwritten
  Tracking tracking = Tracking::none;
  bool is_read_only = false;  // a loan of const memory, or one whose elements overlap
  // A replay that skips its body asks for `losses`, and so sees that a handle was bound to
  // something else.
  std::atomic<bool> counts_losses{false};
  std::atomic<std::uint32_t> losses{0};
  std::int64_t bytes = 0;  // that were asked for
  MemoryBlock block{nullptr, nullptr};
  Device device;
  std::shared_ptr<ParameterState> parameter;
  std::shared_ptr<const void> lender;  // of a loan: what keeps the memory alive, if anything
};

[[noreturn]] void refuse_read_only();

/// Must come before a storage that the caller did not allocate is written to.
inline void note_write(Storage& storage) {
  if (storage.is_read_only) [[unlikely]]
    refuse_read_only();
  ++storage.version;
}

/// Called for the last owner, on any thread.
void release(Storage* storage) noexcept;

/// Counts that a handle has let go of the storage, unless `IgnoreLosses` lives on this thread.
void count_loss(Storage& storage) noexcept;

/// For code that copies handles and cannot rebind any of the user's, such as a running plan.
class IgnoreLosses {
 public:
  [[nodiscard]] IgnoreLosses();
  ~IgnoreLosses();
  IgnoreLosses(const IgnoreLosses&) = delete;
  IgnoreLosses& operator=(const IgnoreLosses&) = delete;
};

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
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {
    if (storage_ != nullptr) note_loss();
  }
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_ == nullptr) return;
    note_loss();
    if (is_sole() || storage_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      release(storage_);
    }
  }

  /// One more owner of a storage that has one already.
  static StorageRef share(Storage* storage) {
    storage->owners.fetch_add(1, std::memory_order_relaxed);
    StorageRef shared;
    shared.storage_ = storage;
    return shared;
  }

  Storage* get() const { return storage_; }
  Storage* operator->() const { return storage_; }
  explicit operator bool() const { return storage_ != nullptr; }
  bool is_sole() const { return storage_->owners.load(std::memory_order_acquire) == 1; }

 private:
  void note_loss() const {
    if (storage_->counts_losses.load(std::memory_order_relaxed)) [[unlikely]]
      count_loss(*storage_);
  }

  Storage* storage_ = nullptr;
};

}  // namespace detail
}  // namespace spool
