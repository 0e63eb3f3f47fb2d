#include "spool/core/files/png.h"

#include <zlib.h>

#include "spool/core/files/checksums.h"

namespace spool::detail {
namespace {

std::string big_endian(std::uint64_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string png_chunk(const char* type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body + big_endian(extend_checksum(0, body));
}

}  // namespace

std::string encode_png(std::span<const std::uint8_t> pixels, const Shape& shape) {
  const std::int64_t row_bytes = shape[1] * shape[2];
  std::vector<std::uint8_t> rows;
  for (auto row = pixels.begin(); row != pixels.end(); row += row_bytes) {
    rows.push_back(0);  // no filter
    rows.insert(rows.end(), row, row + row_bytes);
  }
  uLongf size = compressBound(rows.size());
  std::string deflated(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(deflated.data()), &size, rows.data(), rows.size()) != Z_OK)
    fail("there is no memory to compress the image {}", shape);
  deflated.resize(size);

  constexpr std::array<char, 4> colour_types = {0, 4, 2, 6};
  // 8 bits to a channel; then the only methods of compressing and filtering, and no interlacing.
  const std::string settings = {8, colour_types.at(shape[2] - 1), 0, 0, 0};
  return "\x89PNG\r\n\x1a\n" +
         png_chunk("IHDR", big_endian(shape[1]) + big_endian(shape[0]) + settings) +
         png_chunk("IDAT", deflated) + png_chunk("IEND", "");
}

}  // namespace spool::detail
