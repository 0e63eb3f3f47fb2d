#include "spool/core/files/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "spool/core/backend/run.h"
#include "spool/core/files/atomic_file.h"
#include "spool/core/files/reading.h"
#include "spool/core/files/safetensors_header.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::int64_t length_bytes = 8;

}  // namespace

TensorFile::TensorFile(const Path& path)
    : path_(path.string()), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  try {
    if (descriptor_ < 0) detail::fail_with_errno();
    read_header();
  } catch (const Error& error) {
    if (descriptor_ >= 0) close(descriptor_);
    fail("cannot read {}: {}", path_, error.what());
  }
}

TensorFile::~TensorFile() { close(descriptor_); }

void TensorFile::read_header() {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) detail::fail_with_errno();
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  if (status.st_size < length_bytes)
    fail("it is truncated: {} bytes are too few for a safetensors file", status.st_size);

  std::int64_t length = 0;
  read_bytes(&length, 0, length_bytes);
  if (length < 0 || length > detail::longest_header) {
    fail("it is not a safetensors file: its header would be {} bytes long, and the limit is {}",
         static_cast<std::uint64_t>(length), detail::longest_header);
  }
  const std::int64_t data_start = length_bytes + length;
  if (data_start > status.st_size)
    fail("it is truncated: the header needs {} bytes, and there are {}", data_start,
         status.st_size);

  std::string text(length, ' ');
  read_bytes(text.data(), length_bytes, length);
  detail::Header header = detail::parse_header(text, status.st_size - data_start);
  entries_ = std::move(header.entries);
  metadata_ = std::move(header.metadata);
  for (auto& [name, entry] : entries_) entry.offset += data_start;
}

void TensorFile::read_bytes(void* target, std::int64_t offset, std::int64_t count) const {
  for (std::int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(target) + done, count - done, offset + done);
    if (got < 0) detail::fail_with_errno();
    if (got == 0) fail("the file was cut short while it was open");
    done += got;
  }
}

Tensor TensorFile::read(const std::string& name) const try {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("there is no such tensor");
  const Entry& entry = found->second;
  if (!entry.dtype) fail("Spool has no dtype {}", entry.type);
  Shape shape;
  for (const std::int64_t size : entry.sizes) shape.push_back(size);
  const Tensor tensor = empty(shape, {*entry.dtype, Device()});
  read_bytes(tensor.address(), entry.offset, entry.bytes);
  return tensor.to(Runtime::current().device());
} catch (const Error& error) {
  fail("cannot read '{}' from {}: {}", name, path_, error.what());
}

TensorMap TensorFile::read_all() const {
  TensorMap tensors;
  for (const auto& [name, entry] : entries_) tensors.emplace(name, read(name));
  return tensors;
}

void save(const Path& path, const TensorMap& tensors, const Metadata& metadata) {
  detail::refuse_if_deferred(
      fmt::format("a plan cannot write {}; save outside the body", path.string()));
  // Widest first, so that every tensor is aligned for readers that map the file.
  std::vector<const TensorMap::value_type*> order;
  for (const auto& named : tensors) order.push_back(&named);
  std::ranges::sort(order, {}, [](const auto* named) {
    return std::pair(-size_of(named->second.dtype()), std::string_view(named->first));
  });
  const std::string header = detail::print_header(order, metadata);
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{header.size()});

  detail::AtomicFile file(path.string());
  file.write({length.data(), length.size()});
  file.write(header);
  for (const auto* named : order) {
    const DType dtype = named->second.dtype();
    const Tensor data =
        packed(Runtime::on(Device()).backend(), view::of(named->second).to(Device()), dtype);
    file.write({static_cast<const char*>(data.address()),
                static_cast<std::size_t>(data.count() * size_of(dtype))});
  }
  file.commit();
}

}  // namespace spool
