#include "spool/core/files/reading.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace spool::detail {

void fail_with_errno() { fail("{}", std::generic_category().message(errno)); }

std::int64_t size_of_file(const Path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path.string(), error);
  if (error) fail("{}", error.message());
  return static_cast<std::int64_t>(size);
}

void refuse_lfs_pointer(std::string_view start) {
  if (start.starts_with("version https://git-lfs."))
    fail("it is only a Git LFS pointer; fetch the file itself with `git lfs pull`");
}

// Going from the last to the first lets narrow elements widen in place.
void decode_elements(const Tensor& tensor, const StoredType& type) {
  auto* data = static_cast<std::uint8_t*>(tensor.address());
  const std::int64_t size = size_of(type.dtype);
  const bool is_reversed = type.is_big_endian && type.width > 1;
  const bool may_not_fit = type.dtype == DType::i64 && !type.is_signed;
  if (size == type.width && !is_reversed && !may_not_fit) return;
  for (std::int64_t n = tensor.count() - 1; n >= 0; --n) {
    std::uint8_t* bytes = data + n * type.width;
    if (is_reversed) std::reverse(bytes, bytes + type.width);
    std::int64_t value = type.is_signed && bytes[type.width - 1] >= 0x80 ? -1 : 0;
    std::memcpy(&value, bytes, type.width);
    if (may_not_fit && value < 0) fail("element {} is too large for i64", n);
    std::memcpy(data + n * size, &value, size);
  }
}

}  // namespace spool::detail
