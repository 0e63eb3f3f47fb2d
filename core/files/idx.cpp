#include "spool/core/files/idx.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "spool/core/runtime/runtime.h"

namespace spool {
namespace {

/// A file that zlib decompresses if it is gzipped, and reads as it is if not.
class ByteStream {
 public:
  explicit ByteStream(const std::string& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("{}", std::generic_category().message(errno));
  }

  /// Returns how many bytes there were.
  std::int64_t read(void* target, std::int64_t count) {
    const std::size_t got = gzfread(target, 1, count, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail("{}", std::generic_category().message(errno));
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
  std::int64_t width;
  DType dtype;
};

constexpr std::array<ElementType, 6> element_types = {{{0x08, 1, DType::u8},
                                                       {0x09, 1, DType::i32},
                                                       {0x0B, 2, DType::i32},
                                                       {0x0C, 4, DType::i32},
                                                       {0x0D, 4, DType::f32},
                                                       {0x0E, 8, DType::f64}}};

/// Turns `count` big-endian values at the start of `data` into the elements of their dtype. Going
/// from the last to the first lets narrow ones widen in place.
void decode(std::uint8_t* data, std::int64_t count, const ElementType& type) {
  const std::int64_t size = size_of(type.dtype);
  for (std::int64_t n = count - 1; n >= 0 && size > 1; --n) {
    const std::uint8_t* bytes = data + n * type.width;
    std::uint64_t value = bytes[0] < 0x80 ? 0 : ~std::uint64_t{0};
    for (std::int64_t i = 0; i < type.width; ++i) value = value << 8 | bytes[i];
    std::memcpy(data + n * size, &value, size);
  }
}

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
  decode(static_cast<std::uint8_t*>(tensor.address()), shape.count(), *type);
  return tensor.to(Runtime::current().device());
} catch (const Error& error) {
  fail("cannot read {}: {}", path.string(), error.what());
}

}  // namespace spool
