#pragma once

// A small convolutional network that ends in compact bilinear pooling (Gao, Beijbom, Zhang and
// Darrell 2016). Shapes: B images, P places in the last feature map, C channels.

#include <spool/spool.h>

#include "sketch/options.h"

namespace sketch {

using namespace spool;

class Classifier {
 public:
  static constexpr std::int64_t channels = 64;

  Classifier(std::int64_t colours, std::int64_t classes, Pool pool, std::int64_t buckets)
      : pool_(pool),
        convolutions_{convolution(colours, 32), convolution(32, channels),
                      convolution(channels, channels), convolution(channels, channels)},
        out_(pool == Pool::compact ? buckets
                                   : (pool == Pool::bilinear ? channels * channels : channels),
             classes) {
    if (pool == Pool::compact) sketch_.emplace(channels, channels, buckets);
  }

  /// Sets the mean and deviation that pixels are standardized with.
  void standardize_as(const Tensor& images) const {
    const Tensor pixels = cast(images, DType::f32);
    pixel_mean_.assign(mean(pixels));
    pixel_deviation_.assign(maximum(sqrt(mean(pow(pixels - pixel_mean_, 2))), 1e-12));
  }

  /// [B, colours, H, W] of any dtype -> logits [B, classes]
  Tensor operator()(const Tensor& images) const {
    Tensor x = (cast(images, DType::f32) - pixel_mean_) / pixel_deviation_;
    for (std::size_t n = 0; n < convolutions_.size(); ++n) {
      x = convolutions_[n](x);
      if (n < 2 && x.size(2) > 1 && x.size(3) > 1) x = max_pool2d(x, {.kernel_size = 2});
      x = shift_relu(std::move(x), {.slope = 0.1, .range = 0.1});
    }
    const Tensor features = transpose(flatten(x, 2));  // [B, P, C]

    // The square root tames the largest products, and a fixed length keeps the logits in range.
    const Tensor z = signed_sqrt(pool(features));
    return out_(z * (20 / maximum(norm(z, {.axis = 1, .keepdims = true}), 1e-12)));
  }

  void visit(Visitor& v) {
    v("pixel_mean", pixel_mean_);
    v("pixel_deviation", pixel_deviation_);
    v("convolutions", convolutions_);
    v("sketch", sketch_);
    v("out", out_);
  }

 private:
  static Conv2d convolution(std::int64_t inputs, std::int64_t outputs) {
    return {inputs, outputs, 3, {.padding = 1}};
  }

  /// [B, P, C] -> [B, D]
  Tensor pool(const Tensor& features) const {
    if (sketch_) return (*sketch_)(features, features);
    if (pool_ == Pool::bilinear) return flatten(matmul(transpose(features), features), 1);
    return mean(features, {.axis = 1});
  }

  Pool pool_;
  Tensor pixel_mean_ = zeros({});
  Tensor pixel_deviation_ = ones({});
  std::vector<Conv2d> convolutions_;
  std::optional<CompactBilinear> sketch_;
  Linear out_;
};

}  // namespace sketch
