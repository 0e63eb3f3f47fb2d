#include "spool/core/files/idx.h"

#include <zlib.h>

#include <algorithm>

#include "spool/core/files/reading.h"
#include "spool/core/runtime/runtime.h"

namespace spool {
namespace {

/// A file that zlib decompresses if it is gzipped, and reads as it is if not.
class ByteStream {
 public:
  explicit ByteStream(const std::string& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) detail::fail_with_errno();
  }

  /// Returns how many bytes there were.
  std::int64_t read(void* target, std::int64_t count) {
    const std::size_t got = gzfread(target, 1, count, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) detail::fail_with_errno();
    if (status != Z_OK)
      fail("its gzip data is {}", status == Z_BUF_ERROR ? "truncated" : "damaged");
    return static_cast<std::int64_t>(got);
  }

  /// How many bytes are left, counting no further than just past `enough`.
  std::int64_t measure_rest(std::int64_t enough) {
    const z_off_t start = gztell(file_.get());
    std::vector<char> buffer(1 << 16);
    std::int64_t total = 0;
    while (const std::int64_t got = total <= enough ? read(buffer.data(), std::ssize(buffer)) : 0)
      total += got;
    if (gzseek(file_.get(), start, SEEK_SET) != start) fail("it is not a regular file");
    return total;
  }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct ElementType {
  std::uint8_t code;
  DType dtype;
  int width;
};

constexpr std::array<ElementType, 6> element_types = {{{0x08, DType::u8, 1},
                                                       {0x09, DType::i32, 1},
                                                       {0x0B, DType::i32, 2},
                                                       {0x0C, DType::i32, 4},
                                                       {0x0D, DType::f32, 4},
                                                       {0x0E, DType::f64, 8}}};

}  // namespace

Tensor read_idx(const Path& path) try {
  ByteStream stream(path.string());
  const auto read_word = [&] {
    std::array<std::uint8_t, 4> word{};
    if (stream.read(word.data(), 4) != 4) fail("it is truncated in its header");
    return word;
  };
  const std::array magic = read_word();
  const auto* type = std::ranges::find(element_types, magic[2], &ElementType::code);
  if (magic[0] != 0 || magic[1] != 0 || type == element_types.end()) {
    fail("it is not an IDX file: it starts with {:02x} {:02x} {:02x} {:02x}", magic[0], magic[1],
         magic[2], magic[3]);
  }
  Shape shape;
  for (int axis = 0; axis < magic[3]; ++axis) {
    std::int64_t size = 0;
    for (const std::uint8_t byte : read_word()) size = size << 8 | byte;
    shape.push_back(size);
  }

  const std::int64_t bytes = checked_count(shape) * type->width;
  const std::int64_t present = stream.measure_rest(bytes);
  if (present < bytes)
    fail("it is truncated: the shape {} needs {} bytes, and there are {}", shape, bytes, present);
  if (present > bytes) fail("it is longer than the {} bytes that the shape {} needs", bytes, shape);

  const Tensor tensor = empty(shape, {type->dtype, Device()});
  if (stream.read(tensor.address(), bytes) != bytes) fail("it was cut short while it was open");
  detail::decode_elements(tensor, {.dtype = type->dtype,
                                   .width = type->width,
                                   .is_signed = type->dtype != DType::u8,
                                   .is_big_endian = true});
  return tensor.to(Runtime::current().device());
} catch (const Error& error) {
  fail("cannot read {}: {}", path.string(), error.what());
}

}  // namespace spool
