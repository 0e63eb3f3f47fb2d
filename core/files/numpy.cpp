#include "spool/core/files/numpy.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <functional>

#include "spool/core/backend/run.h"
#include "spool/core/files/npy_header.h"
#include "spool/core/files/reading.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

using detail::NpyHeader;

/// Fills a buffer with the next bytes, or throws.
using ReadBytes = std::function<void(void* target, std::int64_t count)>;

constexpr std::int64_t longest_npy_header = 65535;

Tensor read_array(const ReadBytes& read, std::int64_t bytes) {
  const auto take = [&](std::int64_t count) {
    if (count > bytes) fail("it is truncated in its header");
    std::string text(count, ' ');
    read(text.data(), count);
    bytes -= count;
    return text;
  };
  const std::string start = take(8);
  if (start.starts_with("PK")) fail("it is a .npz file, which read_npz reads");
  if (!start.starts_with("\x93NUMPY")) fail("it is not a .npy file");
  if (start[6] < 1 || start[6] > 3)
    fail("it is of version {}, and only 1 to 3 are known", int{start[6]});
  std::int64_t length = 0;
  const std::string field = take(start[6] == 1 ? 2 : 4);
  std::memcpy(&length, field.data(), field.size());
  if (length > longest_npy_header)
    fail("its header has {} bytes, and the limit is {}", length, longest_npy_header);
  const NpyHeader header = detail::parse_npy_header(take(length));

  const std::int64_t needed = checked_count(header.shape) * header.width;
  if (bytes != needed) {
    fail("it is {}: the shape {} needs {} bytes, and there are {}",
         bytes < needed ? "truncated" : "too long", header.shape, needed, bytes);
  }
  Tensor tensor = empty(header.shape, {header.dtype, Device()});
  read(tensor.address(), needed);
  detail::decode_elements(tensor, header);
  if (header.is_fortran_order) {
    Strides order;
    while (order.rank() < tensor.rank()) order.push_back(order.rank() + 1);
    const Tensor columns_first =
        view::strided(tensor, header.shape, dense_strides(header.shape, order));
    tensor = packed(Runtime::on(Device()).backend(), columns_first, header.dtype);
  }
  return tensor.to(Runtime::current().device());
}

/// `room` is how many bytes all the remaining members can unpack to.
Tensor read_member(zip_t* archive, const zip_stat_t& member, std::int64_t& room) try {
  if (member.size > static_cast<zip_uint64_t>(room))
    fail("it claims {} bytes, more than the file can hold", member.size);
  room -= static_cast<std::int64_t>(member.size);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (!file) fail("{}", zip_strerror(archive));
  const auto read_some = [&](void* target, std::int64_t count) {
    const zip_int64_t got = zip_fread(file.get(), target, count);
    if (got < 0) fail("{}", zip_file_strerror(file.get()));
    return got;
  };
  const auto read = [&](void* target, std::int64_t count) {
    constexpr std::int64_t piece = 1 << 30;  // zlib counts in 32 bits
    for (std::int64_t done = 0; done < count; done += piece) {
      const std::int64_t wanted = std::min(piece, count - done);
      if (read_some(static_cast<char*>(target) + done, wanted) != wanted) fail("it is truncated");
    }
  };
  Tensor tensor = read_array(read, static_cast<std::int64_t>(member.size));
  // libzip compares the checksum only when it is asked for more.
  if (char extra = 0; read_some(&extra, 1) != 0) fail("it is longer than the archive says");
  return tensor;
} catch (const Error& error) {
  fail("{}: {}", member.name, error.what());
}

}  // namespace

Tensor read_npy(const Path& path) try {
  const std::int64_t size = detail::size_of_file(path);
  std::ifstream file(path.string(), std::ios::binary);
  if (!file) detail::fail_with_errno();
  const auto read = [&](void* target, std::int64_t count) {
    if (!file.read(static_cast<char*>(target), count)) fail("it was cut short while it was open");
  };
  return read_array(read, size);
} catch (const Error& error) {
  fail("cannot read {}: {}", path.string(), error.what());
}

std::map<std::string, Tensor> read_npz(const Path& path) try {
  constexpr std::int64_t best_deflation = 1032;
  std::int64_t room = detail::size_of_file(path) * best_deflation;
  int code = 0;
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.string().c_str(), ZIP_RDONLY, &code), zip_discard);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> owned(&error, zip_error_fini);
    fail("{}", zip_error_strerror(&error));
  }

  std::map<std::string, Tensor> arrays;
  for (zip_int64_t n = 0; n < zip_get_num_entries(archive.get(), 0); ++n) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), n, 0, &member) != 0) fail("{}", zip_strerror(archive.get()));
    std::string name = member.name;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    if (!arrays.emplace(name, read_member(archive.get(), member, room)).second)
      fail("it has '{}' twice", name);
  }
  return arrays;
} catch (const Error& error) {
  fail("cannot read {}: {}", path.string(), error.what());
}

}  // namespace spool
