#include "spool/core/tape/arena.h"

#include <algorithm>

namespace spool::detail {
namespace {

constexpr std::size_t block_bytes = std::size_t{64} << 10;

/// Blocks that a short tape leaves in place, in case long and short ones alternate.
constexpr std::size_t spare_blocks = 256;

}  // namespace

void Arena::start_block(std::size_t bytes, std::size_t alignment) {
  if (blocks_in_use_ == blocks_.size()) blocks_.emplace_back();
  std::vector<std::byte>& block = blocks_[blocks_in_use_];
  block.resize(std::max({block.size(), block_bytes, bytes + alignment}));
  ++blocks_in_use_;
  next_ = block.data();
  room_ = block.size();
  std::align(alignment, bytes, next_, room_);
}

void Arena::rewind() {
  blocks_.resize(std::min(blocks_.size(), blocks_in_use_ + spare_blocks));
  blocks_in_use_ = 0;
  next_ = nullptr;
  room_ = 0;
}

}  // namespace spool::detail
