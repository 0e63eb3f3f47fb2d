#pragma once

#include <functional>
#include <span>

#include "bench/inputs.h"

namespace bench {

using Loss = std::function<Tensor()>;

struct Workload {
  std::string_view name;
  Loss (*make)(Inputs& inputs);
};

std::span<const Workload> workloads();

/// 3 x `length` dependent operations on 16 numbers: the price of the tape itself.
Loss chain(Inputs& inputs, std::int64_t length);

/// The copy task, on the model of spool-ntm.
Loss copying(Inputs& inputs, std::int64_t batch, std::int64_t length);

}  // namespace bench
