// A tile is 2 x 2 results, which depend on 4 x 4 pixels. Pixels and weights are transformed into 16
// planes each; plane by plane, [tiles, channels] times [channels, outputs] is a matrix product; and
// the 16 products are transformed into the results. Each transform is a small linear map, applied
// down and then across. The weights' gradient takes the adjoint maps.

#if defined(SPOOL_CPU_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_WINOGRAD_INL_H
#undef SPOOL_CPU_WINOGRAD_INL_H
#else
#define SPOOL_CPU_WINOGRAD_INL_H
#endif

#include "spool/backends/cpu/copy-inl.h"
#include "spool/backends/cpu/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

using winograd::Planes;

// The maps, each from `inputs` vectors to `outputs` vectors.

struct FromPixels {
  static constexpr int inputs = 4, outputs = 4;
  template <class D, class V>
  static HWY_INLINE void apply(D, const V* x, V* y) {
    y[0] = hn::Sub(x[0], x[2]);
    y[1] = hn::Add(x[1], x[2]);
    y[2] = hn::Sub(x[2], x[1]);
    y[3] = hn::Sub(x[3], x[1]);
  }
};

struct FromWeights {
  static constexpr int inputs = 3, outputs = 4;
  template <class D, class V>
  static HWY_INLINE void apply(D d, const V* x, V* y) {
    const V ends = hn::Add(x[0], x[2]);
    y[0] = x[0];
    y[1] = hn::Mul(hn::Add(ends, x[1]), hn::Set(d, 0.5F));
    y[2] = hn::Mul(hn::Sub(ends, x[1]), hn::Set(d, 0.5F));
    y[3] = x[2];
  }
};

struct ToWeights {
  static constexpr int inputs = 4, outputs = 3;
  template <class D, class V>
  static HWY_INLINE void apply(D d, const V* x, V* y) {
    const V middle = hn::Mul(hn::Add(x[1], x[2]), hn::Set(d, 0.5F));
    y[0] = hn::Add(x[0], middle);
    y[1] = hn::Mul(hn::Sub(x[1], x[2]), hn::Set(d, 0.5F));
    y[2] = hn::Add(middle, x[3]);
  }
};

struct ToResults {
  static constexpr int inputs = 4, outputs = 2;
  template <class D, class V>
  static HWY_INLINE void apply(D, const V* x, V* y) {
    y[0] = hn::Add(hn::Add(x[0], x[1]), x[2]);
    y[1] = hn::Add(hn::Sub(x[1], x[2]), x[3]);
  }
};

struct FromResults {
  static constexpr int inputs = 2, outputs = 4;
  template <class D, class V>
  static HWY_INLINE void apply(D, const V* x, V* y) {
    y[0] = x[0];
    y[1] = hn::Add(x[0], x[1]);
    y[2] = hn::Sub(x[0], x[1]);
    y[3] = x[1];
  }
};

/// Maps a square of rows `source(n)`, each of `count` numbers, to the rows `target(n)`. The row
/// `start`, unless it is `nullptr`, is added to each.
template <class Map, class Source, class Target, class Start>
HWY_INLINE void transform(std::int64_t count, const Source& source, const Target& target,
                          const Start& start) {
  // The last vector moves back, so `count` is at least a vector and no row is mapped in place.
  const Full<float> d;
  using V = hn::Vec<Full<float>>;
  for (std::int64_t next = 0; next < count; next += lanes_of(d)) {
    const std::int64_t c = std::min(next, count - lanes_of(d));
    V halfway[Map::outputs][Map::inputs];
    V x[Map::inputs];
    V y[Map::outputs];
    unrolled<Map::inputs>([&](int j) HWY_ATTR {
      unrolled<Map::inputs>([&](int i)
                                HWY_ATTR { x[i] = hn::LoadU(d, source(i * Map::inputs + j) + c); });
      Map::apply(d, x, y);
      unrolled<Map::outputs>([&](int i) HWY_ATTR { halfway[i][j] = y[i]; });
    });
    unrolled<Map::outputs>([&](int i) HWY_ATTR {
      Map::apply(d, halfway[i], y);
      unrolled<Map::outputs>([&](int j) HWY_ATTR {
        const int n = i * Map::outputs + j;
        if constexpr (!std::is_null_pointer_v<Start>) y[j] = hn::Add(y[j], hn::LoadU(d, start + c));
        hn::StoreU(y[j], d, target(n) + c);
      });
    });
  }
}

/// Calls `visit(i, square)` for tile i of `tiles`, counted from their first. `square(n)` is pixel n
/// of the Side x Side of `image` that begin `margin` before the tile, or else `outside`.
template <int Side, class Visit>
HWY_INLINE void for_each_square(const Sliding& s, Range tiles, const Matrix<float> image,
                                Size2d size, Size2d margin, float* outside, const Visit& visit) {
  const std::int64_t down = winograd::tiles_along(s, 0);
  const std::int64_t across = winograd::tiles_along(s, 1);
  const Size2d step = s.window.dilation;
  const auto first_place = [](std::int64_t tile, std::int64_t dilation) {
    return 2 * tile - (dilation == 1 ? 0 : tile % dilation);
  };
  for (std::int64_t row = tiles.begin / across; row * across < tiles.end; ++row) {
    const std::int64_t top = first_place(row % down, step.height) - margin.height;
    const std::int64_t top_line = row / down * size.height + top;
    const std::int64_t end = std::min(tiles.end, (row + 1) * across);
    for (std::int64_t tile = std::max(tiles.begin, row * across); tile < end; ++tile) {
      const std::int64_t left = first_place(tile - row * across, step.width) - margin.width;
      std::array<float*, std::size_t{Side} * Side> pixels;
      unrolled<Side * Side>([&](int n) {
        const std::int64_t i = n / Side * step.height;
        const std::int64_t j = n % Side * step.width;
        const bool is_inside =
            top + i >= 0 && top + i < size.height && left + j >= 0 && left + j < size.width;
        pixels[n] = is_inside ? image.at((top_line + i) * size.width + left + j, 0) : outside;
      });
      visit(tile - tiles.begin, [&](int n) { return pixels[n]; });
    }
  }
}

/// Fills the planes of `tiles` from the image. `zeros` is a row as long as any.
inline void transform_pixels(const Sliding& s, Range tiles, const Planes& planes, float* zeros) {
  for_each_square<4>(s, tiles, s.x, s.size, s.window.padding, zeros,
                     [planes](std::int64_t i, const auto& square) HWY_ATTR {
                       transform<FromPixels>(planes.first.columns, square, planes.row(i), nullptr);
                     });
}

/// The same from the gradient of the results.
inline void transform_results(const Sliding& s, Range tiles, const Planes& planes, float* zeros) {
  for_each_square<2>(s, tiles, s.y, s.result_size, 0, zeros,
                     [planes](std::int64_t i, const auto& square) HWY_ATTR {
                       transform<FromResults>(planes.first.columns, square, planes.row(i), nullptr);
                     });
}

/// Writes the results of `tiles`, each with the row `start` added. The row `unused` takes those
/// that lie outside the image.
inline void write_results(const Sliding& s, Range tiles, const Planes& planes, const float* start,
                          float* unused) {
  for_each_square<2>(s, tiles, s.y, s.result_size, 0, unused,
                     [start, planes](std::int64_t i, const auto& square) HWY_ATTR {
                       transform<ToResults>(planes.first.columns, planes.row(i), square, start);
                     });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
