#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "device.h"

namespace simulated {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t page = 4096;
constexpr std::size_t guard = 16 * page;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

bool is_untouched(const std::byte* begin, const std::byte* end) {
  return std::all_of(begin, end, [](std::byte value) { return value == std::byte{garbage}; });
}

}  // namespace

void* Memory::allocate(std::size_t bytes) {
  if (bytes > unused_) return nullptr;
  const std::size_t page_bytes = round_up(bytes, page);
  void* region =
      mmap(nullptr, page_bytes + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED) return nullptr;
  std::byte* pages = static_cast<std::byte*>(region) + guard;
  if (does_work()) {
    mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
    std::memset(pages, garbage, page_bytes);
    mprotect(pages, page_bytes, PROT_NONE);
  }

  // It ends as near to the closed pages as its alignment allows.
  std::byte* start = pages + page_bytes - round_up(bytes, alignment);
  allocations_[start] = {pages, page_bytes, start, bytes};
  unused_ -= bytes;
  return start;
}

bool Memory::free(void* start) {
  const auto entry = allocations_.extract(static_cast<std::byte*>(start));
  if (!entry) return false;
  munmap(entry.mapped().pages - guard, entry.mapped().page_bytes + 2 * guard);
  unused_ += entry.mapped().bytes;
  return true;
}

bool Memory::holds(const void* start, std::size_t bytes) const {
  const auto* first = static_cast<const std::byte*>(start);
  const auto found = allocations_.lower_bound(first);
  return found != allocations_.end() && first - found->first + bytes <= found->second.bytes;
}

bool Memory::open(const void* address) {
  if (!holds(address, 0)) return false;
  Allocation& allocation = allocations_.lower_bound(static_cast<const std::byte*>(address))->second;
  if (!std::exchange(allocation.is_open, true)) {
    mprotect(allocation.pages, allocation.page_bytes, PROT_READ | PROT_WRITE);
    open_.push_back(&allocation);
  }
  return true;
}

bool Memory::close() {
  bool is_intact = true;
  for (Allocation* allocation : std::exchange(open_, {})) {
    const auto& [pages, page_bytes, start, bytes, is_open] = *allocation;
    is_intact = is_intact && is_untouched(std::max(pages, start - alignment), start) &&
                is_untouched(start + bytes, pages + page_bytes);
    mprotect(pages, page_bytes, PROT_NONE);
    allocation->is_open = false;
  }
  return is_intact;
}

}  // namespace simulated
