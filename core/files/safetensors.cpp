#include "spool/core/files/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "spool/core/backend/run.h"
#include "spool/core/files/atomic_file.h"
#include "spool/core/files/checksums.h"
#include "spool/core/files/pieces.h"
#include "spool/core/files/reading.h"
#include "spool/core/files/safetensors_header.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/train/optimizer_state.h"

namespace spool {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::int64_t length_bytes = 8;

/// Names the files that are often mistaken for safetensors, by their first bytes.
void refuse_other_formats(std::string_view start) {
  detail::refuse_lfs_pointer(start);
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\2\x8a")) {
    fail(
        "it is not a safetensors file, but a pickle or a zip archive, as PyTorch's .bin and .pt "
        "are; convert it with safetensors.torch.save_file, or read a .npz with read_npz");
  }
  if (start.starts_with('{') && start.find("\"weight_map\"") != std::string_view::npos) {
    fail(
        "it is the index of a model in shards; read each file that it lists with "
        "TensorFile::read_all, and save them as one");
  }
  if (start.starts_with("\x93NUMPY")) fail("it is not a safetensors file; read it with read_npy");
}

/// Returns the checksum of the data.
std::uint32_t write_tensor(detail::AtomicFile& file, const Tensor& tensor, bool has_checksums) {
  std::uint32_t checksum = 0;
  for (const Tensor& piece : detail::pieces_of(tensor)) {
    const Tensor data = packed(Runtime::on(Device()).backend(), piece.to(Device()), piece.dtype());
    const std::string_view bytes(static_cast<const char*>(data.address()),
                                 data.count() * size_of(data.dtype()));
    if (has_checksums) checksum = detail::extend_checksum(checksum, bytes);
    file.write(bytes);
  }
  return checksum;
}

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
  std::string start(std::min<std::int64_t>(status.st_size, 4096), ' ');
  read_bytes(start.data(), 0, std::ssize(start));
  // A real header's length might spell the start of another format.
  if (length < 0 || length > detail::longest_header || start[length_bytes] != '{')
    refuse_other_formats(start);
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
  checksums_ = detail::parse_checksums(entries_, metadata_);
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

Tensor TensorFile::read(const std::string& name) const {
  const auto found = entries_.find(name);
  Tensor tensor;
  try {
    if (found == entries_.end()) fail("there is no such tensor");
    const Entry& entry = found->second;
    if (!entry.dtype) fail("Spool has no dtype {}", entry.type);
    Shape shape;
    for (const std::int64_t size : entry.sizes) shape.push_back(size);
    tensor = empty(shape, {*entry.dtype, Device()});
  } catch (const Error& error) {
    fail("cannot read '{}' from {}: {}", name, path_, error.what());
  }
  detail::EntryReader(*this, name).read(tensor.address(), found->second.bytes);
  return tensor.to(Runtime::current().device());
}

TensorMap TensorFile::read_all() const {
  TensorMap tensors;
  for (const auto& [name, entry] : entries_) tensors.emplace(name, read(name));
  return tensors;
}

void save(const Path& path, const TensorMap& tensors, const Metadata& metadata) {
  detail::refuse_if_deferred(
      fmt::format("a plan cannot write {}; save outside the body", path.string()));
  TensorMap current = tensors;
  std::vector<detail::OptimizerState> optimizers = detail::OptimizerState::all_in(tensors);
  for (detail::OptimizerState& optimizer : optimizers) optimizer.add_to(current);

  // Widest first, so that every tensor is aligned for readers that map the file.
  std::vector<const TensorMap::value_type*> order;
  detail::Checksums checksums;
  for (const auto& named : current) {
    order.push_back(&named);
    checksums[named.first] = 0;
  }
  std::ranges::sort(order, {}, [](const auto* named) {
    return std::pair(-size_of(named->second.dtype()), std::string_view(named->first));
  });
  detail::Header header = detail::header_for(order, metadata);
  const bool has_checksums = metadata.contains(detail::checksums_key);
  const auto print_start = [&] {
    if (has_checksums)
      header.metadata[detail::checksums_key] =
          detail::print_checksums(header.entries, metadata, checksums);
    const std::string text = detail::print_header(header);
    const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
    return std::string(length.data(), length.size()) + text;
  };

  const std::string start = print_start();
  detail::AtomicFile file(path.string());
  file.write(start);
  for (const auto* named : order)
    checksums[named->first] = write_tensor(file, named->second, has_checksums);
  if (has_checksums) file.overwrite(0, print_start());
  file.commit();
}

}  // namespace spool
