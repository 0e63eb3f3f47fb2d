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

/// A U-Net of three levels (32, 64, 128) with group norm, on 8 images of 32 x 32.
Loss unet(Inputs& inputs);

/// Two layers of graph attention with 4 heads of 16, on 10,000 nodes and 200,000 edges.
Loss graph(Inputs& inputs);

/// The top 50 of 49,152 logits. The rest of the step is on those 50, and takes next to no time.
Loss top_50(Inputs& inputs);

/// 3 x `length` dependent operations on 16 numbers: the price of the tape itself.
Loss chain(Inputs& inputs, std::int64_t length);

/// The residual of Burgers' equation, for a network of 2-32-32-32-1 with tanh on 1,024 points.
Loss pinn(Inputs& inputs);

/// The gradients of `mlp` for each of its 128 samples, clipped to norm 1 and summed.
Loss per_sample(Inputs& inputs);

/// The copy task, on the model of spool-ntm.
Loss copying(Inputs& inputs, std::int64_t batch, std::int64_t length);

/// Matrix factorization: 1,024 pairs of rows of a sparse table of 1,000,000 x 64.
Loss recommender(Inputs& inputs);

/// Minus the log likelihood of 500 points, per point, with a length scale for each of 4 features.
Loss gaussian_process(Inputs& inputs);

}  // namespace bench
