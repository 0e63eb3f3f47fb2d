#pragma once

#include <spool/core/parallel/ranks.h>

#include <cstdint>
#include <string>
#include <vector>

#include "support/run_flags.h"

namespace sketch {

enum class Pool : std::uint8_t { average, bilinear, compact };

struct TrainOptions {
  std::string data = "/usr/share/datasets/fashion-mnist";

  Pool pool = Pool::compact;
  std::int64_t dim = 1024;
  std::int64_t epochs = 5;
  bool validate = false;
};
void train(const spool::Ranks& ranks, const TrainOptions& options, const app::RunFlags& flags);

struct ErrorOptions {
  std::vector<std::int64_t> dims = {16, 64, 256, 1024, 4096};
  std::int64_t trials = 2000;
};
void tabulate_error(const ErrorOptions& options);

}  // namespace sketch
