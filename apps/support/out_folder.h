#pragma once

#include <spool/core/tensor/scalar.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace app {

/// Names and values for one line of metrics.jsonl.
using Metrics = std::vector<std::pair<std::string, spool::Scalar>>;

/// The folder of `--out`. It is made and tried at once, so that a wrong path costs no training.
class OutFolder {
 public:
  explicit OutFolder(std::string path);

  std::string path_of(std::string_view name) const;
  void write(std::string_view name, std::string_view text) const;

  /// Adds a line to metrics.jsonl. An earlier run's file lasts until this run's first line.
  void log(const Metrics& metrics);

 private:
  std::string path_;
  bool has_logged_ = false;
};

}  // namespace app
