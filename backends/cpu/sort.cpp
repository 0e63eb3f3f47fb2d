// Each element gets an unsigned key in the same order, so that sorting compares nothing but those.

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cpu {
namespace {

/// A key, and the position that it came from.
using SortItem = std::pair<std::uint64_t, std::int64_t>;

constexpr std::uint64_t top_bit = std::uint64_t{1} << 63;

std::uint64_t sort_key(std::int64_t value) { return static_cast<std::uint64_t>(value) ^ top_bit; }

/// The two zeros share a key, and every NaN has the largest.
std::uint64_t sort_key(double value) {
  constexpr std::uint64_t of_infinity = std::uint64_t{0x7FF} << 52;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t size = bits & ~top_bit;
  if (size > of_infinity) return top_bit + of_infinity + (std::uint64_t{1} << 52) / 2;
  return bits == size ? top_bit + size : top_bit - size;
}

/// A radix sort: byte by byte from the lowest, and each pass keeps the order of equal bytes.
void sort_by_bytes(std::vector<SortItem>& items, std::vector<SortItem>& spare) {
  std::uint64_t varying = 0;
  for (const SortItem& item : items) varying |= item.first ^ items[0].first;
  spare.resize(items.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 0xFF) == 0) continue;
    std::array<std::size_t, 256> next{};
    for (const SortItem& item : items) ++next[item.first >> shift & 0xFF];
    std::size_t start = 0;
    for (std::size_t& count : next) start += std::exchange(count, start);
    for (const SortItem& item : items) spare[next[item.first >> shift & 0xFF]++] = item;
    items.swap(spare);
  }
}

template <class T>
void sort_rows(const Tensor& x, SortOrder order, const Tensor& positions, int threads) {
  constexpr std::int64_t least_for_radix = 64;  // below this, its 256 counters cost too much
  const std::int64_t size = x.size(-1);
  for_each_range(threads, x.count() / size, 64 * size, [&](Range rows) {
    std::vector<SortItem> items(size);
    std::vector<SortItem> spare;
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const T* values = data_of<T>(x) + row * size;
      for (std::int64_t n = 0; n < size; ++n) {
        const std::uint64_t key = sort_key(values[n]);
        items[n] = {order == SortOrder::ascending ? key : ~key, n};
      }
      size < least_for_radix ? std::sort(items.begin(), items.end()) : sort_by_bytes(items, spare);
      std::int64_t* places = data_of<std::int64_t>(positions) + row * size;
      for (std::int64_t n = 0; n < size; ++n) places[n] = items[n].second;
    }
  });
}

}  // namespace

void CpuBackend::argsort(const Tensor& x, SortOrder order, const Tensor& positions) {
  if (x.count() == 0) return;
  const auto sort = [&](const Tensor& places) {
    if (is_floating(x.dtype()))
      return sort_rows<double>(packed(*this, x, DType::f64), order, places, threads());
    sort_rows<std::int64_t>(packed(*this, x, DType::i64), order, places, threads());
  };
  with_overwritten_output(*this, positions, contiguous_strides(x.shape()), DType::i64, sort);
}

}  // namespace spool::detail::cpu
