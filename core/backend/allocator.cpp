#include "spool/core/backend/allocator.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <thread>

namespace spool::detail {
namespace {

// Sizes are counted in units of a cache line. Classes are exact up to 16 units, and then eight to
// each doubling, which wastes at most a ninth of a block.
constexpr std::int64_t unit = 64;

int class_of(std::int64_t bytes) {
  const auto last_unit = static_cast<std::uint64_t>(std::max<std::int64_t>(bytes - 1, 0) / unit);
  const int shift = std::max(static_cast<int>(std::bit_width(last_unit)) - 4, 0);
  return 8 * shift + static_cast<int>(last_unit >> shift);
}

std::int64_t bytes_of(int size_class) {
  const int shift = std::max(size_class / 8 - 1, 0);
  return (std::int64_t{size_class - 8 * shift + 1} << shift) * unit;
}

}  // namespace

void Allocator::SpinLock::lock() noexcept {
  while (locked_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
}

StorageRef Allocator::take(std::int64_t bytes, Backend& backend) {
  if (placeholders != nullptr) return placeholders->take(bytes);
  const int size_class = class_of(bytes);
  Storage* storage = take_cached(size_class);
  if (storage == nullptr) storage = take_new(size_class, backend);
  storage->bytes = bytes;
  return StorageRef(storage);
}

Storage* Allocator::take_cached(int size_class) {
  const std::lock_guard guard(lock_);
  Storage* storage = free_[size_class];
  if (storage != nullptr) {
    free_[size_class] = storage->next_free;
    __builtin_prefetch(storage->next_free);
    __builtin_prefetch(storage->block.get());
    hand_out(*storage);
  }
  return storage;
}

Storage* Allocator::take_new(int size_class, Backend& backend) {
  const std::int64_t bytes = bytes_of(size_class);
  // Sizes that keep changing would otherwise leave their peak behind in every class.
  constexpr std::int64_t always_kept = std::int64_t{64} << 20;
  const MemoryStatistics before = statistics();
  if (before.reserved > 3 * before.peak + always_kept) trim();

  auto storage = std::make_unique<Storage>();
  storage->block = backend.allocate(bytes);
  if (!storage->block) {
    trim();
    storage->block = backend.allocate(bytes);
  }
  if (!storage->block) {
    fail("out of memory on {}: {} bytes more are needed, and {} are in use", backend.device(),
         bytes, before.in_use);
  }
  storage->allocator = this;
  storage->size_class = size_class;
  storage->device = backend.device();

  const std::lock_guard guard(lock_);
  statistics_.reserved += bytes;
  ++statistics_.system_allocations;
  hand_out(*storage);
  return storage.release();
}

void Allocator::hand_out(Storage& storage) {
  storage.serial = ++last_serial_;
  statistics_.in_use += bytes_of(storage.size_class);
  statistics_.peak = std::max(statistics_.peak, statistics_.in_use);
}

void Allocator::give_back(Storage* storage) noexcept {
  if (placeholders != nullptr) return placeholders->give_back(storage);
  std::unique_lock guard(lock_);
  statistics_.in_use -= bytes_of(storage->size_class);
  if (!closed_) {
    storage->next_free = std::exchange(free_[storage->size_class], storage);
    return;
  }
  const bool was_last = closed_ && statistics_.in_use == 0;
  guard.unlock();
  delete storage;
  if (was_last) delete this;
}

void Allocator::trim() noexcept {
  const std::lock_guard guard(lock_);
  if (trims_instead != nullptr && !closed_) return trims_instead->trim();
  for (Storage*& list : free_) {
    while (list != nullptr) delete std::exchange(list, list->next_free);
  }
  statistics_.reserved = statistics_.in_use;
}

void Allocator::close() noexcept {
  {
    // Counts as a user while the lists are emptied, so that no other thread deletes it meanwhile.
    const std::lock_guard guard(lock_);
    closed_ = true;
    ++statistics_.in_use;
  }
  trim();
  std::unique_lock guard(lock_);
  const bool was_last = --statistics_.in_use == 0;
  guard.unlock();
  if (was_last) delete this;
}

MemoryStatistics Allocator::statistics() {
  const std::lock_guard guard(lock_);
  return statistics_;
}

void Allocator::reset_peak() {
  const std::lock_guard guard(lock_);
  statistics_.peak = statistics_.in_use;
}

void release(Storage* storage) noexcept {
  if (storage->parameter) storage->parameter.reset();
  storage->counts_losses.store(false, std::memory_order_relaxed);
  storage->tracking = Tracking::none;
  if (storage->allocator != nullptr) {
    storage->allocator->give_back(storage);
  } else {
    delete storage;
  }
}

}  // namespace spool::detail
