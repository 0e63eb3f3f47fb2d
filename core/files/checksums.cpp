#include "spool/core/files/checksums.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <charconv>

namespace spool::detail {
namespace {

constexpr std::size_t checksum_digits = 8;

}  // namespace

std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;  // zlib starts anew at a null pointer
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// The last checksum is of what the header says, and not of its bytes, so a file stays whole when
// another program writes it out again in another order.
std::string print_checksums(const std::map<std::string, TensorFile::Entry>& entries,
                            const Metadata& metadata, const Checksums& checksums) {
  std::string text;
  std::string header;
  for (const auto& [name, entry] : entries) {
    text += fmt::format("{:08x}", checksums.at(name));
    header += fmt::format("{}\n{}\n{}\n", name, entry.type, fmt::join(entry.sizes, ","));
  }
  for (const auto& [key, value] : metadata) {
    if (key != checksums_key) header += fmt::format("{}\n{}\n", key, value);
  }
  return fmt::format("{}{:08x}", text, extend_checksum(0, header + text));
}

Checksums parse_checksums(const std::map<std::string, TensorFile::Entry>& entries,
                          const Metadata& metadata) {
  const auto found = metadata.find(checksums_key);
  if (found == metadata.end() || found->second == "none") return {};
  const std::string& text = found->second;
  Checksums checksums;
  if (text.size() == (entries.size() + 1) * checksum_digits) {
    const char* digits = text.data();
    for (const auto& [name, entry] : entries) {
      std::from_chars(digits, digits + checksum_digits, checksums[name], 16);
      digits += checksum_digits;
    }
    if (print_checksums(entries, metadata, checksums) == text) return checksums;
  }
  fail("it is damaged: its header does not match its checksum");
}

}  // namespace spool::detail
