#pragma once

// ResNet-18 (He, Zhang, Ren and Sun 2016), under the names of timm and torchvision.

#include <spool/spool.h>

namespace example {

using namespace spool;

inline Conv2d convolution(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel,
                          std::int64_t stride) {
  return {inputs, outputs, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}};
}

struct Shortcut {
  Conv2d conv;
  BatchNorm norm;
  void visit(Visitor& v) {
    v("0", conv);
    v("1", norm);
  }
};

struct BasicBlock {
  BasicBlock(std::int64_t inputs, std::int64_t outputs, std::int64_t stride)
      : conv1(convolution(inputs, outputs, 3, stride)),
        conv2(convolution(outputs, outputs, 3, 1)),
        bn1(outputs),
        bn2(outputs) {
    if (stride != 1) downsample = {convolution(inputs, outputs, 1, stride), BatchNorm(outputs)};
  }

  Tensor operator()(const Tensor& x) const {
    return relu(bn2(conv2(relu(bn1(conv1(x))))) +
                (downsample ? downsample->norm(downsample->conv(x)) : x));
  }

  void visit(Visitor& v) {
    v("conv1", conv1);
    v("bn1", bn1);
    v("conv2", conv2);
    v("bn2", bn2);
    v("downsample", downsample);
  }

  Conv2d conv1, conv2;
  BatchNorm bn1, bn2;
  std::optional<Shortcut> downsample;
};

struct ResNet18 {
  explicit ResNet18(std::int64_t classes, std::int64_t width = 64)
      : conv1(convolution(3, width, 7, 2)), bn1(width), fc(8 * width, classes) {
    layers.push_back({{width, width, 1}, {width, width, 1}});
    for (; layers.size() < 4; width *= 2)
      layers.push_back({{width, 2 * width, 2}, {2 * width, 2 * width, 1}});
  }

  /// [B, 3, H, W] -> logits [B, classes]
  Tensor operator()(const Tensor& images) const {
    Tensor x = max_pool2d(relu(bn1(conv1(images))), {.kernel_size = 3, .stride = 2, .padding = 1});
    for (const std::vector<BasicBlock>& layer : layers) {
      for (const BasicBlock& block : layer) x = block(x);
    }
    return fc(flatten(adaptive_avg_pool2d(x, 1), 1));
  }

  void visit(Visitor& v) {
    v("conv1", conv1);
    v("bn1", bn1);
    for (std::size_t n = 0; n < layers.size(); ++n) v(fmt::format("layer{}", n + 1), layers[n]);
    v("fc", fc);
  }

  Conv2d conv1;
  BatchNorm bn1;
  std::vector<std::vector<BasicBlock>> layers;
  Linear fc;
};

}  // namespace example
