#pragma once

// Images are [N, C, H, W]. Results lie channels-last in memory, which is the fastest order.
// Convolutions and pools also take one item without the axis N.

#include <limits>

#include "spool/core/backend/window.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// As the `padding` of a convolution with stride 1: as much as keeps the image's size.
inline constexpr std::int64_t same_padding = std::numeric_limits<std::int64_t>::min();

/// A size for each axis of a volume: `3` for all, or `{1, 3, 5}`.
struct Size3d {
  /// The same on every axis.
  constexpr Size3d(std::int64_t each = 0) : depth(each), plane(each) {}
  /// For the axes D, H and W.
  constexpr Size3d(std::int64_t planes, std::int64_t rows, std::int64_t columns)
      : depth(planes), plane(rows, columns) {}

  std::int64_t depth;  ///< for the axis D
  Size2d plane;        ///< for the axes H and W
};

/// The settings of `conv2d`.
struct Conv2dOptions {
  Size2d stride = 1;        ///< from one window to the next
  Size2d padding = 0;       ///< zeros on each side, or `same_padding`
  Size2d dilation = 1;      ///< from one tap to the next
  std::int64_t groups = 1;  ///< into how many independent parts the channels fall
};
/// `weight` is [out, C / groups, kernel H, kernel W], and `bias` is [out] or undefined.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

/// The settings of `conv1d`.
struct Conv1dOptions {
  std::int64_t stride = 1;    ///< from one window to the next
  std::int64_t padding = 0;   ///< zeros on each side, or `same_padding`
  std::int64_t dilation = 1;  ///< from one tap to the next
  std::int64_t groups = 1;    ///< into how many independent parts the channels fall
};
/// The same on [N, C, L], with a `weight` of [out, C / groups, kernel].
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});

/// How the kernel of `conv3d` slides.
struct Conv3dOptions {
  Size3d stride = 1;        ///< from one window to the next
  Size3d padding = 0;       ///< zeros on each side, or `same_padding`
  Size3d dilation = 1;      ///< from one tap to the next
  std::int64_t groups = 1;  ///< into how many independent parts the channels fall
};
/// The same on [N, C, D, H, W], with a `weight` of [out, C / groups, kernel D, kernel H, kernel W].
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv3dOptions& options = {});

/// The settings of the convolution that `conv_transpose2d` is the transpose of.
struct ConvTranspose2dOptions {
  Size2d stride = 1;          ///< by how much the image grows
  Size2d padding = 0;         ///< taken off each side of the result
  Size2d output_padding = 0;  ///< added to its far side; less than the stride or the dilation
  Size2d dilation = 1;        ///< from one tap to the next
  std::int64_t groups = 1;    ///< into how many independent parts the channels fall
};
/// Each pixel adds its multiple of the kernel to a window of the result. `weight` is
/// [C, out / groups, kernel H, kernel W], and `bias` is [out] or undefined.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

/// The settings of the convolution that `conv_transpose1d` is the transpose of.
struct ConvTranspose1dOptions {
  std::int64_t stride = 1;          ///< by how much the sequence grows
  std::int64_t padding = 0;         ///< taken off each end of the result
  std::int64_t output_padding = 0;  ///< added to its far end; less than the stride or the dilation
  std::int64_t dilation = 1;        ///< from one tap to the next
  std::int64_t groups = 1;          ///< into how many independent parts the channels fall
};
/// The same on [N, C, L], with a `weight` of [C, out / groups, kernel].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose1dOptions& options = {});

/// The windows of a pool on [N, C, H, W].
struct Pool2dOptions {
  Size2d kernel_size = 0;         ///< required
  Size2d stride = 0;              ///< 0 for the kernel's size
  Size2d padding = 0;             ///< on each side, at most half the kernel
  Size2d dilation = 1;            ///< from one tap to the next, of a maximum only
  bool ceil_mode = false;         ///< whether there is a last window that overhangs the far side
  bool count_include_pad = true;  ///< whether the padding counts toward a mean's divisor
};
/// The largest value in each window, or NaN if there is one. The first such takes the gradient.
Tensor max_pool2d(const Tensor& x, const Pool2dOptions& options);
/// The mean of each window.
Tensor avg_pool2d(const Tensor& x, const Pool2dOptions& options);
/// With the windows that give a result of this size.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size);
/// The same windows' largest values.
Tensor adaptive_max_pool2d(const Tensor& x, Size2d output_size);

/// The windows of a pool on [N, C, L].
struct Pool1dOptions {
  std::int64_t kernel_size = 0;   ///< required
  std::int64_t stride = 0;        ///< 0 for the kernel's size
  std::int64_t padding = 0;       ///< on each side, at most half the kernel
  std::int64_t dilation = 1;      ///< from one tap to the next, of a maximum only
  bool ceil_mode = false;         ///< whether there is a last window that overhangs the far side
  bool count_include_pad = true;  ///< whether the padding counts toward a mean's divisor
};
/// The largest value in each window of [N, C, L].
Tensor max_pool1d(const Tensor& x, const Pool1dOptions& options);
/// The mean of each window of [N, C, L].
Tensor avg_pool1d(const Tensor& x, const Pool1dOptions& options);
/// `adaptive_avg_pool2d` for [N, C, L].
Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t output_size);
/// `adaptive_max_pool2d` for [N, C, L].
Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t output_size);

/// The windows of a pool on [N, C, D, H, W].
struct Pool3dOptions {
  Size3d kernel_size = 0;         ///< required
  Size3d stride = 0;              ///< 0 for the kernel's size
  Size3d padding = 0;             ///< on each side, at most half the kernel
  Size3d dilation = 1;            ///< from one tap to the next, of a maximum only
  bool ceil_mode = false;         ///< whether there is a last window that overhangs the far side
  bool count_include_pad = true;  ///< whether the padding counts toward a mean's divisor
};
/// The largest value in each window of [N, C, D, H, W].
Tensor max_pool3d(const Tensor& x, const Pool3dOptions& options);
/// The mean of each window of [N, C, D, H, W].
Tensor avg_pool3d(const Tensor& x, const Pool3dOptions& options);
/// `adaptive_avg_pool2d` for [N, C, D, H, W].
Tensor adaptive_avg_pool3d(const Tensor& x, Size3d output_size);
/// `adaptive_max_pool2d` for [N, C, D, H, W].
Tensor adaptive_max_pool3d(const Tensor& x, Size3d output_size);

/// How to read an image between its pixels, on any number of axes.
enum class Interpolation : std::uint8_t {
  nearest,        ///< one pixel; `interpolate` rounds down to it, as PyTorch does
  nearest_exact,  ///< the pixel whose centre is nearest
  linear,         ///< two pixels on each axis: PyTorch's linear, bilinear and trilinear
  cubic,          ///< four pixels on each axis: PyTorch's bicubic
};

/// The settings of `interpolate`, which takes either a `size` or a `scale_factor`.
struct InterpolateOptions {
  Shape size{};                                 ///< of the result's axes after N and C
  double scale_factor = 0;                      ///< of each of those axes, rounded down
  Interpolation mode = Interpolation::nearest;  ///< how it reads between pixels
  bool align_corners = false;  ///< whether the corner pixels' centres stay put, and not their edges
};
/// Resizes the axes of `x` [N, C, ...] after the first two.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// What `grid_sample` finds outside the image.
enum class GridPadding : std::uint8_t {
  zeros,       ///< 0
  border,      ///< the nearest pixel
  reflection,  ///< the image, mirrored at its edges
};
/// The settings of `grid_sample`.
struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;     ///< how it reads between pixels
  GridPadding padding_mode = GridPadding::zeros;  ///< what lies outside
  bool align_corners = false;  ///< whether -1 and 1 are centres of pixels, and not outer edges
};
/// x [N, C, H, W], grid [N, H', W', 2] -> [N, C, H', W']: reads `x` at points (across, down), each
/// from -1 to 1. With one more axis in both, and points of 3, it reads volumes.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

}  // namespace spool
