#pragma once

#include <cstddef>
#include <map>
#include <utility>
#include <vector>

namespace simulated {

/// NaN in every floating type, and out of range as an index.
inline constexpr unsigned char garbage = 0xFF;

/// The device's memory. Nobody can touch an allocation until the device opens it for a piece of
/// work, and the pages around it stay closed.
class Memory {
 public:
  /// Null if the device is full.
  void* allocate(std::size_t bytes);
  /// False if it is not the start of an allocation.
  bool free(void* start);

  std::size_t unused() const { return unused_; }
  /// Changes the device's size. Returns what was unused.
  std::size_t leave_unused(std::size_t bytes) { return std::exchange(unused_, bytes); }

  /// Whether this range lies within one allocation.
  bool holds(const void* start, std::size_t bytes) const;

  /// Opens the allocation that `address` points into, if any, and says whether there is one.
  bool open(const void* address);
  /// Closes all again. False if anything was written just outside one of them.
  bool close();

 private:
  struct Allocation {
    std::byte* pages;
    std::size_t page_bytes;
    std::byte* start;
    std::size_t bytes;
    bool is_open = false;
  };

  std::map<const std::byte*, Allocation, std::greater<>> allocations_;  // by start
  std::vector<Allocation*> open_;
  std::size_t unused_ = std::size_t{6} << 30;
};

}  // namespace simulated
