#pragma once

#include <functional>
#include <span>

#include "bench/inputs.h"

namespace bench {

using Loss = std::function<Tensor()>;

struct Workload {
  std::string_view name;
  Loss (*make)(Inputs& inputs);
  bool is_for_gpus = false;  ///< then it runs only when named, and has no file of inputs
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

/// 768-3072-3072-10 with the exact GELU, batch 384.
Loss wide_mlp(Inputs& inputs);

/// Two layers of 512 over 50 steps, batch 16, with 128 inputs and 128 classes at each step.
Loss lstm(Inputs& inputs);

/// 2-64-64-64-64-1 with sines, on 16,384 points.
Loss siren(Inputs& inputs);

/// Six blocks of MobileNetV2, on 32 images of 32 x 32.
Loss mobilenet(Inputs& inputs);

struct ResNetSizes {
  std::int64_t batch = 32;
  std::int64_t side = 64;
  std::int64_t classes = 10;
  DType dtype = DType::f32;  ///< of the activations; the weights stay f32
};
/// ResNet-18.
Loss resnet(Inputs& inputs, const ResNetSizes& sizes);

struct GptSizes {
  std::int64_t batch = 16;
  std::int64_t tokens = 128;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  int blocks = 4;
  std::int64_t vocabulary = 256;
  DType dtype = DType::f32;  ///< of the activations; the weights stay f32
};
/// A transformer of pre-norm blocks, whose embedding also gives the logits.
Loss gpt(Inputs& inputs, const GptSizes& sizes);

}  // namespace bench
