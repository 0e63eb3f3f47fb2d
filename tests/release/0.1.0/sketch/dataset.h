#pragma once

#include <spool/core/tensor/tensor.h>

#include <string>

namespace sketch {

struct Examples {
  spool::Tensor images;  ///< [N, colours, H, W], in the file's dtype
  spool::Tensor labels;  ///< [N]

  std::int64_t size() const { return labels.count(); }
};

struct Dataset {
  Examples training;
  Examples held_out;
  std::int64_t classes;
};

enum class HeldOut : std::uint8_t { test_set, end_of_training_set };

/// From a folder of IDX files whose names say "train", or "t10k" or "test", and "images" or
/// "labels". Images are [N, H, W] or [N, H, W, colours].
Dataset read_dataset(const std::string& folder, HeldOut held_out);

}  // namespace sketch
