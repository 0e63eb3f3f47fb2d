#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "spool/core/backend/backend.h"

namespace spool::detail {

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
  /// Its storage has a name of its own each time, and no memory.
  bool gives_placeholders = false;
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
  void count_in_use(int size_class);

  SpinLock lock_;
  std::array<Storage*, 512> free_{};
  MemoryStatistics statistics_;
  bool closed_ = false;
};

}  // namespace spool::detail
