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

  /// The convolution of y that gives the gradient of x.
  Sliding backwards() const {
    const auto margin = [&](int axis) {
      return (window.kernel[axis] - 1) * window.dilation[axis] - window.padding[axis];
    };
    Sliding back = *this;
    std::swap(back.x, back.y);
    std::swap(back.size, back.result_size);
    std::swap(back.channels, back.outputs);
    std::swap(back.window.stride, back.spread);
    back.terms = terms / channels * outputs;
    back.window.padding = {margin(0), margin(1)};
    back.is_reversed = true;
    return back;
  }

  /// How many pixels the windows of so many neighbouring places span along an axis.
  std::int64_t reach(int axis, std::int64_t places) const {
    return (places - 1) * window.stride[axis] + (window.kernel[axis] - 1) * window.dilation[axis] +
           1;
  }
  /// Where a tap of a place lies along an axis. Pixel n lies at n times the spread.
  std::int64_t position(int axis, std::int64_t place, std::int64_t tap) const {
    return place * window.stride[axis] + tap * window.dilation[axis] - window.padding[axis];
  }
  /// The pixel there or just before, or else the one at the image's edge.
  std::int64_t nearest_pixel(int axis, std::int64_t place, std::int64_t tap) const {
    return std::clamp<std::int64_t>(position(axis, place, tap) / spread[axis], 0, size[axis] - 1);
  }
  /// Whether all windows lie on pixels.
  bool is_unpadded() const {
    return window.padding == 0 && reach(0, result_size.height) <= size.height &&
           reach(1, result_size.width) <= size.width;
  }
  /// Whether the pixels are the windows.
  bool is_pointwise() const {
    return window.kernel == 1 && window.stride == 1 && window.padding == 0 && groups == 1;
  }
  bool is_depthwise() const { return groups > 1 && channels == 1 && outputs == 1; }
  /// Whether vectors should run across the groups. Nothing else can read pixels that are spread.
  bool has_narrow_groups() const {
    if (groups == 1 || channels > 8 || outputs > 8) return false;
    if (is_depthwise() || spread != 1) return true;
    // Roughly, in cycles for each place. Each channel must first be copied to its outputs' lanes,
    // which is cheap only within a vector. The other way takes a vector for each group.
    const std::int64_t all = y.columns;
    const std::int64_t vectors = all / 8 + all % 8 / 4 + all % 4;
    const std::int64_t copies = channels * all * window.stride.height * window.stride.width;
    const bool stays_in_vector = channels == outputs && 8 % outputs == 0 && all % 8 == 0;
    return vectors * terms * 7 / 4 + (stays_in_vector ? copies / 2 : 3 * copies) <
           groups * (terms + 10);
  }

  /// The numbers that a band holds for a pixel. Pixels that lay a multiple of 1 KB apart would
  /// compete for a few sets of L1.
  std::int64_t band_pitch() const {
    return x.columns % 64 == 0 && x.columns * window.stride.width > 64 ? odd_lines(x.columns)
                                                                       : x.columns;
  }
  /// How many places have pixels of so many numbers that fit in a corner of L2.
  std::int64_t places_in_cache(std::int64_t pitch) const {
    return (32 << 10) / (pitch * window.stride.height * window.stride.width) + 1;
  }

  /// A panel is the outputs that are computed together, all of one group.
  static constexpr std::int64_t panel_width = 64;
  /// How many weights stay in L2 beside a band.
  static constexpr std::int64_t kept_weights = 160 << 10;
  std::int64_t panels() const { return groups * divide_up(outputs, panel_width); }
  Range outputs_of_panel(std::int64_t panel) const {
    const std::int64_t each = divide_up(outputs, panel_width);
    const Range group = outputs_of(panel / each);
    const std::int64_t first = group.begin + panel % each * panel_width;
    return {first, std::min(first + panel_width, group.end)};
  }

  Range channels_of(std::int64_t group) const { return {group * channels, (group + 1) * channels}; }
  Range outputs_of(std::int64_t group) const { return {group * outputs, (group + 1) * outputs}; }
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
  Size2d spread = 1;              // how far apart the pixels count as lying; only narrow groups
  bool is_reversed = false;       // the first weight goes with the last tap
  bool has_taps_outside = false;  // the terms go tap by tap, and not channel by channel
};

/// The places in runs of about one length: whole rows, or pieces of a long one.
struct Bands {
  Bands(const Sliding& s, std::int64_t places)
      : width(s.result_size.width),
        all_rows(s.y.rows / width),
        columns(even_piece(width, std::max<std::int64_t>(places, 256), 24)),
        pieces(divide_up(width, columns)),
        runs(pieces > 1 ? all_rows : std::min(divide_up(s.y.rows, places), all_rows)),
        count(runs * pieces) {}

  /// The rows, counted through the batch, and the columns.
  std::pair<Range, Range> operator[](std::int64_t n) const {
    const std::int64_t left = n % pieces * columns;
    return {share_of(all_rows, n / pieces, runs), {left, std::min(left + columns, width)}};
  }

  std::int64_t width;
  std::int64_t all_rows;
  std::int64_t columns;
  std::int64_t pieces;  // of a row
  std::int64_t runs;    // of rows
  std::int64_t count;
};

}  // namespace spool::detail::cpu
