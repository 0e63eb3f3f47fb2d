#pragma once

#include "spool/backends/cpu/matrix.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cpu {

/// One convolution of channels-last images in f32. A place is a position in the result, counted
/// through the whole batch. Each of x, y and the weights is a value or its gradient, as the pass
/// has it.
struct Sliding {
  Sliding(const ConvolutionOptions& convolution, const Tensor& image, const Tensor& result)
      : window(convolution.window),
        groups(convolution.groups),
        size(image.size(2), image.size(3)),
        result_size(result.size(2), result.size(3)),
        x{data_of<float>(image), image.count() / image.size(1), image.size(1), image.size(1), 1},
        y{data_of<float>(result), result.count() / result.size(1), result.size(1), result.size(1),
          1},
        channels(x.columns / groups),
        outputs(y.columns / groups),
        terms(window.kernel.height * window.kernel.width * channels) {}

  /// For stride 1: the convolution of y that gives the gradient of x, once the taps are reversed.
  Sliding backwards() const {
    const auto margin = [&](int axis) {
      return (window.kernel[axis] - 1) * window.dilation[axis] - window.padding[axis];
    };
    Sliding back = *this;
    std::swap(back.x, back.y);
    std::swap(back.size, back.result_size);
    std::swap(back.channels, back.outputs);
    back.terms = terms / channels * outputs;
    back.window.padding = {margin(0), margin(1)};
    return back;
  }

  bool is_depthwise() const { return groups > 1 && channels == 1 && outputs == 1; }
  /// Whether the pixels are the windows.
  bool is_pointwise() const {
    return window.kernel == 1 && window.stride == 1 && window.padding == 0;
  }
  bool has_large_weights() const { return terms * outputs > (1 << 16); }
  Range channels_of(std::int64_t group) const { return {group * channels, (group + 1) * channels}; }
  Range outputs_of(std::int64_t group) const { return {group * outputs, (group + 1) * outputs}; }

  /// How many places go together: enough that the weights are worth packing for them.
  std::int64_t block() const {
    return has_large_weights() ? 384 : std::clamp<std::int64_t>(1024 / terms, 2, 16) * 48;
  }
  std::int64_t work_for_each_place() const { return groups * terms * (outputs + 4) / 2; }

  KernelWindow window;
  std::int64_t groups;
  Size2d size;
  Size2d result_size;
  Matrix<float> x;        // [pixels, all channels]
  Matrix<float> y;        // [places, all outputs]
  std::int64_t channels;  // these three are of one group
  std::int64_t outputs;
  std::int64_t terms;
};

}  // namespace spool::detail::cpu
