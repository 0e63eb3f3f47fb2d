// Pools over one and three axes, made of those over two, and the adaptive maxima. The maximum or
// the mean of a box can be taken one axis at a time.

#include <algorithm>
#include <array>

#include "spool/layers/composing.h"
#include "spool/layers/image.h"
#include "spool/layers/indexing.h"

namespace spool {
namespace {

using Pool = Tensor (*)(const Tensor&, const Pool2dOptions&);

void expect_spatial_axes(const Tensor& x, int count) {
  constexpr std::array<std::string_view, 3> layouts = {"L", "H, W", "D, H, W"};
  if (x.rank() != count + 1 && x.rank() != count + 2)
    fail("data must be [N, C, {}], not {}", layouts.at(count - 1), x.shape());
  detail::expect_floating(x);
}

/// `along_width(x)` for a sequence, as an image of one row.
template <class Apply>
Tensor on_sequence(std::string_view name, const Tensor& x, const Apply& along_width) {
  return detail::named(name, [&] {
    expect_spatial_axes(x, 1);
    return squeeze(along_width(unsqueeze(x, -2)), -2);
  });
}

/// `on_planes` for the planes of a volume, and then `along_height` for images [D, H' W'].
template <class Planes, class Depth>
Tensor on_volume(std::string_view name, const Tensor& x, const Planes& on_planes,
                 const Depth& along_height) {
  return detail::in_reals(name, x, [&](const Tensor& volume) {
    expect_spatial_axes(x, 3);
    const Tensor planes = on_planes(
        reshape(volume, {x.shape().before(-3).count(), x.size(-3), x.size(-2), x.size(-1)}));
    const Tensor y = along_height(unsqueeze(flatten(planes, 2), 1));
    return reshape(y,
                   x.shape().with(-3, y.size(2)).with(-2, planes.size(2)).with(-1, planes.size(3)));
  });
}

Tensor pool_sequence(std::string_view name, Pool pool, const Tensor& x, const Pool1dOptions& o) {
  return on_sequence(name, x, [&](const Tensor& row) {
    return pool(row, {{1, o.kernel_size},
                      {1, o.stride},
                      {0, o.padding},
                      {1, o.dilation},
                      o.ceil_mode,
                      o.count_include_pad});
  });
}

Tensor pool_volume(std::string_view name, Pool pool, const Tensor& x, const Pool3dOptions& o) {
  const Pool2dOptions across = {o.kernel_size.plane, o.stride.plane, o.padding.plane,
                                o.dilation.plane,    o.ceil_mode,    o.count_include_pad};
  const Pool2dOptions through = {
      {o.kernel_size.depth, 1}, {o.stride.depth, 1}, {o.padding.depth, 0},
      {o.dilation.depth, 1},    o.ceil_mode,         o.count_include_pad};
  return on_volume(
      name, x, [&](const Tensor& planes) { return pool(planes, across); },
      [&](const Tensor& columns) { return pool(columns, through); });
}

/// The largest of each of `count` windows along `axis`, which counts from the end.
Tensor window_maxima(const Tensor& x, int axis, std::int64_t count) {
  const std::int64_t size = x.size(axis);
  if (count < 1 || size < 1)
    fail("axis {} of {} cannot be pooled to size {}", axis, x.shape(), count);
  checked_count({count, size});
  const auto start = [&](std::int64_t n) { return n * size / count; };
  const auto last = [&](std::int64_t n) { return ((n + 1) * size - 1) / count; };
  std::int64_t longest = 0;
  for (std::int64_t n = 0; n < count; ++n) longest = std::max(longest, last(n) - start(n) + 1);
  // A shorter window repeats its last pixel.
  std::vector<std::int64_t> pixels;
  pixels.reserve(count * longest);
  for (std::int64_t n = 0; n < count * longest; ++n)
    pixels.push_back(std::min(start(n / longest) + n % longest, last(n / longest)));
  const Tensor windows = index_select(x, axis, detail::table_beside(pixels, x));
  return max(reshape(windows, x.shape().with(axis, count).inserted(axis, longest)), {.axis = axis});
}

Tensor adaptive_maxima(std::string_view name, const Tensor& x, const Shape& sizes) {
  return detail::named(name, [&] {
    expect_spatial_axes(x, sizes.rank());
    Tensor y = x;
    for (int axis = -sizes.rank(); axis < 0; ++axis) y = window_maxima(y, axis, sizes[axis]);
    return y;
  });
}

}  // namespace

Tensor max_pool1d(const Tensor& x, const Pool1dOptions& options) {
  return pool_sequence("max_pool1d", max_pool2d, x, options);
}
Tensor avg_pool1d(const Tensor& x, const Pool1dOptions& options) {
  return pool_sequence("avg_pool1d", avg_pool2d, x, options);
}
Tensor max_pool3d(const Tensor& x, const Pool3dOptions& options) {
  return pool_volume("max_pool3d", max_pool2d, x, options);
}
Tensor avg_pool3d(const Tensor& x, const Pool3dOptions& options) {
  return pool_volume("avg_pool3d", avg_pool2d, x, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t output_size) {
  return on_sequence("adaptive_avg_pool1d", x,
                     [&](const Tensor& row) { return adaptive_avg_pool2d(row, {1, output_size}); });
}

Tensor adaptive_avg_pool3d(const Tensor& x, Size3d output_size) {
  // The pool takes each window by itself, so the columns stand in for channels.
  const auto along_depth = [&](const Tensor& columns) {
    return transpose(adaptive_avg_pool2d(transpose(columns, 1, 3), {output_size.depth, 1}), 1, 3);
  };
  return on_volume(
      "adaptive_avg_pool3d", x,
      [&](const Tensor& planes) { return adaptive_avg_pool2d(planes, output_size.plane); },
      along_depth);
}

Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t output_size) {
  return adaptive_maxima("adaptive_max_pool1d", x, {output_size});
}
Tensor adaptive_max_pool2d(const Tensor& x, Size2d output_size) {
  return adaptive_maxima("adaptive_max_pool2d", x, {output_size.height, output_size.width});
}
Tensor adaptive_max_pool3d(const Tensor& x, Size3d output_size) {
  return adaptive_maxima("adaptive_max_pool3d", x,
                         {output_size.depth, output_size.plane.height, output_size.plane.width});
}

}  // namespace spool
