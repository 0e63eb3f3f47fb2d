#pragma once

#include <optional>

#include "spool/core/files/path.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// For `TensorBoardWriter`.
struct TensorBoardOptions {
  /// The first step of a resumed run. TensorBoard replaces what the folder has from that step on.
  std::optional<std::int64_t> resume_from{};
};

/// Writes a new event file in a folder, which is one run to TensorBoard. Each call reaches the file
/// before it returns, so a program that is killed loses nothing. Threads may share a writer.
class TensorBoardWriter {
 public:
  /// Makes the folder if it is not there.
  explicit TensorBoardWriter(const Path& folder, const TensorBoardOptions& options = {});

  /// One point of a curve, which is stored in f32. Names with a slash are grouped by its left side.
  void add_scalar(std::string_view name, double value, std::int64_t step) const;
  /// The same for a tensor of one element.
  void add_scalar(std::string_view name, const Tensor& value, std::int64_t step) const;
  /// The finite values, in 30 even buckets from the least to the greatest.
  void add_histogram(std::string_view name, const Tensor& values, std::int64_t step) const;
  /// `image` is [H, W], or [C, H, W] with 1, 3 or 4 channels. Integers go from 0 to 255, and other
  /// values from 0 to 1; those outside are clamped.
  void add_image(std::string_view name, const Tensor& image, std::int64_t step) const;

 private:
  class File;
  std::shared_ptr<File> file_;
};

}  // namespace spool
