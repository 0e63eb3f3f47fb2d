#pragma once

// The JSON at the head of a safetensors file.

#include <string_view>

#include "spool/core/files/safetensors.h"

namespace spool::detail {

inline constexpr std::int64_t longest_header = 100'000'000;

struct Header {
  std::map<std::string, TensorFile::Entry> entries;  // offsets count from the header's end
  Metadata metadata;
};

/// Checks that the entries cover exactly `data_bytes`.
Header parse_header(std::string_view text, std::int64_t data_bytes);

/// For these tensors, stored in this order.
Header header_for(std::span<const TensorMap::value_type* const> tensors, const Metadata& metadata);

/// Padded to a multiple of 8 bytes.
std::string print_header(const Header& header);

}  // namespace spool::detail
