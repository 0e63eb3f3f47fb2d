// An event file is a series of records, each of which is a protocol buffer between checksums. The
// comments name the fields of TensorBoard's event.proto, summary.proto and histogram.proto.

#include "spool/core/files/tensorboard.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <limits>
#include <mutex>
#include <protozero/pbf_writer.hpp>

#include "spool/core/files/png.h"
#include "spool/core/files/utf8.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

using protozero::pbf_writer;

template <class Number>
std::string little_endian(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// `bytes` and their CRC-32C, which zlib lacks, rotated and offset as the format asks.
std::string with_masked_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (0x82F63B78U * (crc & 1U));
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::int64_t nanoseconds_since_1970() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// A HistogramProto.
std::string histogram_of(std::vector<double> values) {
  std::erase_if(values, [](double x) { return !std::isfinite(x); });
  std::string bytes;
  if (values.empty()) return bytes;
  const auto [least, most] = std::ranges::minmax(values);
  std::vector<double> limits(least < most ? 30 : 1);
  for (std::size_t n = 0; n < limits.size(); ++n)
    limits[n] =
        std::lerp(least, most, static_cast<double>(n + 1) / static_cast<double>(limits.size()));
  std::vector<double> counts(limits.size());
  double sum = 0;
  double squares = 0;
  for (const double x : values) {
    ++counts[std::upper_bound(limits.begin(), limits.end() - 1, x) - limits.begin()];
    sum += x;
    squares += x * x;
  }
  pbf_writer histogram(bytes);
  int field = 0;  // min, max, num, sum, sum_squares
  for (const double number : {least, most, static_cast<double>(values.size()), sum, squares})
    histogram.add_double(++field, number);
  histogram.add_packed_double(6, limits.begin(), limits.end());  // bucket_limit
  histogram.add_packed_double(7, counts.begin(), counts.end());  // bucket
  return bytes;
}

/// A Summary.Image.
std::string image_of(const Tensor& image) {
  const Tensor planes = image.rank() == 2 ? view::unsqueeze(image, 0) : image;
  if (planes.rank() != 3 || planes.count() == 0 || planes.size(0) == 2 || planes.size(0) > 4)
    fail("an image must be [H, W], or [C, H, W] with 1, 3 or 4 channels, not {}", image.shape());
  const Tensor by_pixel = view::permute(planes, {1, 2, 0});
  const float scale = is_integer(image.dtype()) ? 1 : 255;
  std::vector<std::uint8_t> pixels;
  for (const float x : by_pixel.to_vector<float>())
    pixels.push_back(x > 0 ? static_cast<std::uint8_t>(std::lround(std::min(x * scale, 255.0F)))
                           : 0);

  std::string bytes;
  pbf_writer message(bytes);
  int field = 0;  // height, width, colorspace
  for (const std::int64_t size : by_pixel.shape()) message.add_int64(++field, size);
  message.add_bytes(4, detail::encode_png(pixels, by_pixel.shape()));  // encoded_image_string
  return bytes;
}

}  // namespace

/// It is read while it grows, so unlike other files it is not an `AtomicFile`.
class TensorBoardWriter::File {
 public:
  explicit File(const std::filesystem::path& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail("cannot make the folder '{}': {}", folder.string(), error.message());
    // TensorBoard reads the files of a run in the order of their names.
    do {
      const std::int64_t now = nanoseconds_since_1970();
      path_ = folder / fmt::format("events.out.tfevents.{:010}.spool.{:09}", now / 1'000'000'000,
                                   now % 1'000'000'000);
      descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor_ < 0 && errno == EEXIST);
    if (descriptor_ < 0) refuse();
  }
  ~File() { close(descriptor_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  /// An Event with one more field.
  void add_event(std::int64_t step, int field, const std::string& contents) {
    std::string event;
    pbf_writer message(event);
    message.add_double(1, 1e-9 * static_cast<double>(nanoseconds_since_1970()));  // wall_time
    message.add_int64(2, step);
    message.add_bytes(field, contents);
    append(with_masked_checksum(little_endian<std::uint64_t>(event.size())) +
           with_masked_checksum(event));
  }

  /// `value` is a Summary.Value without its tag.
  void add_summary(std::string_view name, std::string value, std::int64_t step) {
    pbf_writer(value).add_string(1, detail::as_utf8(name));
    std::string summary;
    pbf_writer(summary).add_message(1, value);
    add_event(step, 5, summary);
  }

 private:
  // A record that fails halfway, as on a full disk, would hide all later ones, so it is cut off.
  void append(const std::string& record) {
    const std::lock_guard guard(mutex_);
    for (std::int64_t done = 0; done < std::ssize(record);) {
      const ssize_t written =
          pwrite(descriptor_, record.data() + done, record.size() - done, size_ + done);
      if (written < 0) refuse();
      done += written;
    }
    size_ += std::ssize(record);
  }

  [[noreturn]] void refuse() const {
    const std::string cause = std::generic_category().message(errno);
    std::ignore = ftruncate(descriptor_, size_);
    fail("cannot write {}: {}", path_, cause);
  }

  std::string path_;
  int descriptor_ = -1;
  std::int64_t size_ = 0;
  std::mutex mutex_;
};

TensorBoardWriter::TensorBoardWriter(const Path& folder, const TensorBoardOptions& options)
    : file_(std::make_shared<File>(folder.string())) {
  file_->add_event(0, 3, "brain.Event:2");  // file_version
  // A session's start drops the earlier events from its step on. TensorBoard passes over the first
  // start of a run, so a file that is to drop nothing has one too.
  std::string session_log;
  pbf_writer(session_log).add_enum(1, 1);  // status: START
  file_->add_event(options.resume_from.value_or(std::numeric_limits<std::int64_t>::max()), 7,
                   session_log);
}

void TensorBoardWriter::add_scalar(std::string_view name, double value, std::int64_t step) const {
  std::string bytes;
  pbf_writer(bytes).add_float(2, static_cast<float>(value));  // simple_value
  file_->add_summary(name, bytes, step);
}

void TensorBoardWriter::add_scalar(std::string_view name, const Tensor& value,
                                   std::int64_t step) const {
  add_scalar(name, value.item(), step);
}

void TensorBoardWriter::add_histogram(std::string_view name, const Tensor& values,
                                      std::int64_t step) const {
  std::string bytes;
  pbf_writer(bytes).add_message(5, histogram_of(values.to_vector<double>()));  // histo
  file_->add_summary(name, bytes, step);
}

void TensorBoardWriter::add_image(std::string_view name, const Tensor& image,
                                  std::int64_t step) const {
  std::string bytes;
  pbf_writer(bytes).add_message(4, image_of(image));  // image
  file_->add_summary(name, bytes, step);
}

}  // namespace spool
