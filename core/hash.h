#pragma once

#include <cstdint>

namespace spool::detail {

/// Stirs one more word into a hash. Replay takes equal hashes for equal calls, so even two small
/// arguments must not cancel: it multiplies them in 128 bits, and folds the halves together.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  __extension__ using Wide = unsigned __int128;
  const Wide product = Wide{hash ^ 0x9E3779B97F4A7C15} * (word ^ 0xD1B54A32D192ED03);
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

}  // namespace spool::detail
