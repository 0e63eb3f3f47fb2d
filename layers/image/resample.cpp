// Reading an image between its pixels. A result is a weighted sum of a few pixels, its taps. They
// are gathered with the channels last, where each is one run of memory.

#include <algorithm>
#include <cmath>

#include "spool/layers/composing.h"
#include "spool/layers/image.h"
#include "spool/layers/indexing.h"

namespace spool {
namespace {

/// The weights of the taps around a point that lies `t` past a pixel. The first cubic tap is the
/// one before that pixel. `T` is a number or a tensor.
template <class T>
std::vector<T> tap_weights(Interpolation mode, const T& t) {
  if (mode == Interpolation::linear) return {1 - t, t};
  constexpr double a = -0.75;  // the slope of the kernel at 1, as in PyTorch and OpenCV
  const auto inner = [](const T& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto outer = [](const T& d) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; };
  return {outer(1 + t), inner(t), inner(1 - t), outer(2 - t)};
}

bool blends_pixels(Interpolation mode) {
  return mode == Interpolation::linear || mode == Interpolation::cubic;
}

Tensor resized_axis(const Tensor& x, int axis, std::int64_t count,
                    const InterpolateOptions& options) {
  const std::int64_t size = x.size(axis);
  const auto pixel = [&](double place) {
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(place), 0, size - 1);
  };
  const double step = options.align_corners
                          ? static_cast<double>(size - 1) / std::max<std::int64_t>(count - 1, 1)
                      : options.scale_factor != 0 ? 1 / options.scale_factor
                                                  : static_cast<double>(size) / count;
  if (!blends_pixels(options.mode)) {
    // PyTorch finds the pixel in f32, which decides it where a point falls on an edge.
    const float centre = options.mode == Interpolation::nearest_exact ? 0.5F : 0;
    std::vector<std::int64_t> pixels(count);
    for (std::int64_t n = 0; n < count; ++n)
      pixels[n] = pixel((n + centre) * static_cast<float>(step));
    return index_select(x, axis, detail::table_beside(pixels, x));
  }

  if (count == size && step == 1) return x;
  const int taps = options.mode == Interpolation::linear ? 2 : 4;
  std::vector<std::vector<std::int64_t>> pixels(taps);
  std::vector<std::vector<double>> weights(taps);
  for (std::int64_t n = 0; n < count; ++n) {
    const double point = options.align_corners ? n * step : (n + 0.5) * step - 0.5;
    const std::vector<double> shares = tap_weights(options.mode, point - std::floor(point));
    for (int tap = 0; tap < taps; ++tap) {
      pixels[tap].push_back(pixel(std::floor(point) + tap - (taps == 4 ? 1 : 0)));
      weights[tap].push_back(shares[tap]);
    }
  }
  Tensor total;
  for (int tap = 0; tap < taps; ++tap) {
    const Tensor weight =
        detail::along_axis(cast(detail::table_beside(weights[tap], x), x.dtype()), axis, x.rank());
    Tensor term = index_select(x, axis, detail::table_beside(pixels[tap], x)) * weight;
    total = tap == 0 ? std::move(term) : std::move(total) + std::move(term);
  }
  return total;
}

/// One pixel for each point of a grid, on some of the axes or on all.
struct Tap {
  Tensor pixel;  // i64, counted in row-major order
  Tensor weight;
  Tensor is_inside;
};

/// `place`, in pixels, moved into an axis of `size` as the padding asks.
Tensor moved_inside(Tensor place, std::int64_t size, const GridSampleOptions& options) {
  if (options.padding_mode == GridPadding::zeros) return place;
  const auto span = static_cast<double>(options.align_corners ? size - 1 : size);
  if (options.padding_mode == GridPadding::reflection && span > 0) {
    const double edge = options.align_corners ? 0 : -0.5;
    place = span + edge - abs((place - edge) % (2 * span) - span);
  }
  return where(place <= 0, 0, where(place >= size - 1, size - 1, place));
}

/// The taps along an axis of `size`, for coordinates from -1 to 1.
std::vector<Tap> taps_at(const Tensor& coordinate, std::int64_t size,
                         const GridSampleOptions& options) {
  Tensor place =
      options.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  const bool is_cubic = options.mode == Interpolation::cubic;
  if (!is_cubic) place = moved_inside(place, size, options);
  const auto tap = [&](const Tensor& pixel, const Tensor& weight) {
    const Tensor is_inside = (pixel >= 0) & (pixel < size);
    return Tap{cast(where(is_inside, pixel, 0), DType::i64), weight, is_inside};
  };
  if (!blends_pixels(options.mode)) return {tap(round(place), ones({}, options_of(place)))};
  const Tensor below = floor(place);
  std::vector<Tap> taps;
  for (const Tensor& weight : tap_weights<Tensor>(options.mode, place - below)) {
    const std::int64_t n = std::ssize(taps);
    taps.push_back(
        tap(is_cubic ? moved_inside(below + (n - 1), size, options) : below + n, weight));
  }
  return taps;
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  return detail::named("interpolate", [&] {
    const int axes = x.rank() - 2;
    if (axes < 1) fail("data must be [N, C, L, ...], not {}", x.shape());
    const double factor = options.scale_factor;
    if (options.size.rank() == 0 ? !(factor > 0 && factor < 1e9)
                                 : (factor != 0 || options.size.rank() != axes))
      fail("it needs either a positive scale_factor or a size of {} axes, not {} and {}", axes,
           factor, options.size);
    const bool blends = blends_pixels(options.mode);
    if (options.align_corners && !blends)
      fail("align_corners is only for the modes linear and cubic");
    if (blends) detail::expect_floating(x);

    Shape sizes = options.size;
    for (int n = 0; n < axes; ++n) {
      if (factor != 0) sizes.push_back(static_cast<std::int64_t>(x.size(2 + n) * factor));
      if (sizes[n] < 1 || x.size(2 + n) < 1)
        fail("data {} cannot be resized to {} on axis {}", x.shape(), sizes[n], 2 + n);
    }
    checked_count(sizes);
    // The gradient of a pixel is a sum over all axes, which a half type must round only once.
    Tensor y = movedim(is_half(x.dtype()) ? detail::widened(x) : x, 1, -1);
    for (int n = axes - 1; n >= 0; --n) y = resized_axis(y, 1 + n, sizes[n], options);
    return cast(movedim(y, -1, 1), x.dtype());
  });
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  return detail::in_reals("grid_sample", x, [&](const Tensor& image) {
    detail::expect_floating(x);
    const int axes = x.rank() - 2;
    if (axes < 1 || grid.rank() != x.rank() || grid.size(0) != x.size(0) || grid.size(-1) != axes ||
        !is_floating(grid.dtype()) || x.shape().without(0).without(0).count() == 0) {
      fail(
          "data and grid must be [N, C, H, W] and floating [N, H', W', 2], or have one more axis "
          "and points of 3, not {} and {}{}",
          x.shape(), grid.dtype(), grid.shape());
    }
    const Tensor points = cast(grid, image.dtype());
    // Start with each point's item of the batch, and take in one axis after another.
    const Tensor item = detail::along_axis(detail::positions(x.size(0), x), 0, axes + 1);
    std::vector<Tap> taps = {{item, ones({}, options_of(image)), item >= 0}};
    for (int n = 0; n < axes; ++n) {
      const std::int64_t size = x.size(2 + n);
      std::vector<Tap> wider;
      for (const Tap& next : taps_at(select(points, -1, axes - 1 - n), size, options)) {
        for (const Tap& tap : taps)
          wider.push_back({tap.pixel * size + next.pixel, tap.weight * next.weight,
                           tap.is_inside & next.is_inside});
      }
      taps = std::move(wider);
    }
    const Tensor pixels = reshape(movedim(image, 1, -1), {x.shape().without(1).count(), x.size(1)});
    Tensor total;
    for (const Tap& tap : taps) {
      const Tensor values =
          reshape(index_select(pixels, 0, flatten(tap.pixel)), grid.shape().with(-1, x.size(1)));
      Tensor term = where(unsqueeze(tap.is_inside, -1), values, 0) * unsqueeze(tap.weight, -1);
      total = total.defined() ? std::move(total) + std::move(term) : std::move(term);
    }
    return movedim(total, -1, 1);
  });
}

}  // namespace spool
