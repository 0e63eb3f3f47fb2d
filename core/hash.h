#pragma once

#include <cstdint>

namespace spool::detail {

/// Stirs one more word into a hash.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

}  // namespace spool::detail
