#pragma once

#include <spool/spool.h>

#include <functional>
#include <string>
#include <vector>

namespace tool {

using Tensors = std::vector<spool::Tensor>;

/// One computation of `spool check`. Its floating inputs are cast to each dtype, and get gradients.
struct CheckCase {
  std::string name;
  std::vector<spool::DType> dtypes;
  std::function<Tensors()> inputs;
  std::function<spool::Tensor(const Tensors&)> compute;
  bool is_replayed = false;  ///< whether it also runs as a plan
};

enum class CheckSize : std::uint8_t { full, small };

/// Between them, they use every method of a backend and every form of a formula's kernel.
std::vector<CheckCase> check_cases(CheckSize size);

}  // namespace tool
