#pragma once

// The CRC-32s by which a checkpoint shows that it is whole. They are one entry of its metadata, so
// it stays a plain safetensors file. docs/formats.md gives the form.

#include <string_view>

#include "spool/core/files/safetensors.h"

namespace spool::detail {

inline constexpr const char* checksums_key = "spool.checksums";

/// Of each tensor's data, by name.
using Checksums = std::map<std::string, std::uint32_t>;

/// A checksum starts from 0.
std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes);

/// The value for `checksums_key`. Its length depends only on the number of entries.
std::string print_checksums(const std::map<std::string, TensorFile::Entry>& entries,
                            const Metadata& metadata, const Checksums& checksums);

/// Empty for a file that has none. Throws if the header itself is damaged.
Checksums parse_checksums(const std::map<std::string, TensorFile::Entry>& entries,
                          const Metadata& metadata);

}  // namespace spool::detail
