#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "spool/core/backend/backend.h"

namespace spool::detail {

/// A source of storage that has a name and no memory, for a backend that puts its work off.
class Placeholders {
 public:
  virtual ~Placeholders() = default;
  virtual StorageRef take(std::int64_t bytes) = 0;
  virtual void give_back(Storage* storage) noexcept = 0;
};

/// Keeps freed storage in one list for each size class, so that a steady loop asks the system for
/// nothing. It lives until its backend and all of its storage are gone.
class Allocator {
 public:
  StorageRef take(std::int64_t bytes, Backend& backend);
  void give_back(Storage* storage) noexcept;

  /// Returns all cached storage to the system.
  void trim() noexcept;
  /// The backend is gone.
  void close() noexcept;

  MemoryStatistics statistics();
  void reset_peak();

  /// Whatever the backend needs of the place that a tensor came from, even after it is gone.
  std::shared_ptr<void> home;
  /// If set, all storage comes from there instead.
  Placeholders* placeholders = nullptr;
  /// If set, this one returns nothing to the system until it is closed, and trims that one.
  Allocator* trims_instead = nullptr;

 private:
  /// Held for a few instructions and almost never contended, where a mutex costs twice as much.
  class SpinLock {
   public:
    void lock() noexcept;
    void unlock() noexcept { locked_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool> locked_{false};
  };

  Storage* take_cached(int size_class);
  Storage* take_new(int size_class, Backend& backend);
  void hand_out(Storage& storage);

  SpinLock lock_;
  std::array<Storage*, 512> free_{};
  MemoryStatistics statistics_;
  std::uint64_t last_serial_ = 0;
  bool closed_ = false;
};

}  // namespace spool::detail
