#pragma once

#include <algorithm>
#include <cstdint>

namespace spool::detail::cpu {

struct Range {
  std::int64_t begin;
  std::int64_t end;

  constexpr std::int64_t size() const { return end - begin; }
};

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}
constexpr std::int64_t round_up(std::int64_t count, std::int64_t size) {
  return divide_up(count, size) * size;
}

/// Room for so many f32 in an odd number of cache lines. Rows that lie so far apart spread over all
/// sets of a cache.
constexpr std::int64_t odd_lines(std::int64_t count) { return (divide_up(count, 16) | 1) * 16; }

/// The size of the fewest equal pieces of `count` that are at most `most`, a multiple of `unit`.
constexpr std::int64_t even_piece(std::int64_t count, std::int64_t most, std::int64_t unit) {
  return count <= most ? count : round_up(divide_up(count, divide_up(count, most)), unit);
}

/// Share `part` of `parts` nearly equal shares of 0 .. `count`.
constexpr Range share_of(std::int64_t count, std::int64_t part, std::int64_t parts) {
  const auto edge = [&](std::int64_t n) { return count / parts * n + std::min(n, count % parts); };
  return {edge(part), edge(part + 1)};
}

/// Run `n` of 0 .. `count`, where each but the last has `size` items. Those after the last are
/// empty.
constexpr Range run_of(std::int64_t count, std::int64_t n, std::int64_t size) {
  return {std::min(n * size, count), std::min(n * size + size, count)};
}

/// A share of 0 .. `count` whose edges are multiples of `unit`. It may be empty.
constexpr Range aligned_share(std::int64_t count, std::int64_t unit, std::int64_t part,
                              std::int64_t parts) {
  const Range units = share_of(divide_up(count, unit), part, parts);
  return {std::min(units.begin * unit, count), std::min(units.end * unit, count)};
}

}  // namespace spool::detail::cpu
