// A tile is 2 x 2 results, which depend on 4 x 4 pixels. Pixels and weights are transformed into 16
// planes each; plane by plane, [tiles, channels] times [channels, outputs] is a matrix product; and
// the 16 products are transformed into the results. Each transform is a small linear map, applied
// down and then across. The weights' gradient takes the adjoint maps.

#include "spool/backends/cpu/winograd.h"

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/layers_of_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/winograd.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/copy-inl.h"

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
  const std::int64_t down = divide_up(s.result_size.height, 2);
  const std::int64_t across = divide_up(s.result_size.width, 2);
  for (std::int64_t row = tiles.begin / across; row * across < tiles.end; ++row) {
    const std::int64_t top = row % down * 2 - margin.height;
    const std::int64_t top_line = row / down * size.height + top;
    const std::int64_t end = std::min(tiles.end, (row + 1) * across);
    for (std::int64_t tile = std::max(tiles.begin, row * across); tile < end; ++tile) {
      const std::int64_t left = (tile - row * across) * 2 - margin.width;
      std::array<float*, std::size_t{Side} * Side> pixels;
      unrolled<Side * Side>([&](int n) {
        const std::int64_t i = n / Side;
        const std::int64_t j = n % Side;
        const bool is_inside =
            top + i >= 0 && top + i < size.height && left + j >= 0 && left + j < size.width;
        pixels[n] = is_inside ? image.at((top_line + i) * size.width + left + j, 0) : outside;
      });
      visit(tile - tiles.begin, [&](int n) { return pixels[n]; });
    }
  }
}

/// The planes of some tiles, on the calling thread. Those of x are filled in.
struct TileBlock {
  TileBlock(const Sliding& s, Range tiles) {
    // An odd number of cache lines, so that the planes spread over all sets of the cache.
    const auto step_for = [&](std::int64_t width) {
      return (divide_up(tiles.size() * width, 16) | 1) * 16;
    };
    const std::int64_t widest = round_up(std::max(s.channels, s.outputs), 16);
    thread_local KernelMemory memory;
    zeros = memory.hold<float>(2 * widest + 16 * (step_for(s.channels) + step_for(s.outputs)));
    std::fill_n(zeros, widest, 0.0F);
    unused = zeros + widest;
    x = {{unused + widest, tiles.size(), s.channels, s.channels, 1}, step_for(s.channels)};
    y = {{x[16].data, tiles.size(), s.outputs, s.outputs, 1}, step_for(s.outputs)};
    for_each_square<4>(s, tiles, s.x, s.size, s.window.padding, zeros,
                       [planes = x](std::int64_t i, const auto& square) HWY_ATTR {
                         transform<FromPixels>(planes.first.columns, square, planes.row(i),
                                               nullptr);
                       });
  }

  float* zeros;
  float* unused;
  Planes x;
  Planes y;
};

// In these, `weights` is 16 planes [channels, outputs].

void convolve_tiles(const Sliding& s, const Planes& weights, const float* bias, Range tiles) {
  const TileBlock block(s, tiles);
  for (int n = 0; n < 16; ++n) {
    multiply_alone({block.x[n], weights[n], block.y[n], false, long_chain(s.channels)});
  }
  const float* start = bias != nullptr ? bias : block.zeros;
  for_each_square<2>(s, tiles, s.y, s.result_size, 0, block.unused,
                     [start, planes = block.y](std::int64_t i, const auto& square) HWY_ATTR {
                       transform<ToResults>(planes.first.columns, planes.row(i), square, start);
                     });
}

void sum_tiles(const Sliding& s, const Planes& weights, bool adds, Range tiles) {
  const TileBlock block(s, tiles);
  for_each_square<2>(s, tiles, s.y, s.result_size, 0, block.zeros,
                     [planes = block.y](std::int64_t i, const auto& square) HWY_ATTR {
                       transform<FromResults>(planes.first.columns, square, planes.row(i), nullptr);
                     });
  for (int n = 0; n < 16; ++n) {
    multiply_alone(
        {block.x[n].transposed(), block.y[n], weights[n], adds, long_chain(tiles.size())});
  }
}

// These map `count` numbers of each plane. Planes are `step` apart, and taps `tap_step`.

void taps_to_planes(const float* taps, std::int64_t tap_step, float* planes, std::int64_t step,
                    std::int64_t count) {
  transform<FromWeights>(
      count, [=](int n) { return taps + n * tap_step; }, [=](int n) { return planes + n * step; },
      nullptr);
}

void planes_to_taps(const float* planes, float* taps, std::int64_t step, std::int64_t count) {
  transform<ToWeights>(
      count, [=](int n) { return planes + n * step; }, [=](int n) { return taps + n * step; },
      nullptr);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(convolve_tiles);
HWY_EXPORT(sum_tiles);
HWY_EXPORT(taps_to_planes);
HWY_EXPORT(planes_to_taps);

namespace winograd {
namespace {

std::int64_t tiles_of(const Sliding& s) {
  const Size2d size = s.result_size;
  return s.y.rows / (size.height * size.width) * divide_up(size.height, 2) *
         divide_up(size.width, 2);
}

bool has_small_weights(const Sliding& s) { return s.channels * s.outputs <= 4096; }

/// The tiles in nearly equal blocks, whose number is a multiple of `multiple` if they stay long
/// enough. Where the weights' planes fit L2, a block's fit beside them; else a block is enough to
/// be worth fetching those for.
struct Blocks {
  Blocks(const Sliding& s, int multiple) : tiles(tiles_of(s)) {
    const bool is_small = has_small_weights(s);
    const std::int64_t most =
        is_small ? std::clamp<std::int64_t>(512 / (s.channels + s.outputs), 4, 8) * 6 : 192;
    count = round_up(divide_up(tiles, most),
                     std::min<std::int64_t>(multiple, divide_up(tiles, is_small ? 24 : 192)));
    size = round_up(divide_up(tiles, count), 6);
    count = divide_up(tiles, size);
    work_each = 8 * size * s.channels * s.outputs;
  }

  Range operator[](std::int64_t n) const { return {n * size, std::min((n + 1) * size, tiles)}; }

  std::int64_t tiles;
  std::int64_t count;
  std::int64_t size;
  std::int64_t work_each;
};

/// Calls `body(part, outputs, task)` for each task and each share of the outputs, where `part` is
/// the convolution that gives those. The outputs are cut only if there are too few tasks.
template <class Body>
void share_tasks(const Backend& backend, const Sliding& s, std::int64_t tasks,
                 std::int64_t work_each, const Body& body) {
  const std::int64_t units = std::max<std::int64_t>(s.outputs / 32, 1);
  const int threads = parts_for(backend.threads(), tasks * work_each);
  const std::int64_t cuts = std::min<std::int64_t>(cuts_for(threads, tasks), units);
  for_each_range(threads, tasks * cuts, work_each / cuts, [&](Range range) {
    for (std::int64_t n = range.begin; n < range.end; ++n) {
      const Range own = share_of(units, n / tasks, cuts);
      const Range outputs = {own.begin * 32, own.end == units ? s.outputs : own.end * 32};
      Sliding part = s;
      part.y = s.y.columns_of(outputs);
      part.outputs = outputs.size();
      body(part, outputs, n % tasks);
    }
  });
}

/// Taps are outermost. Within one, small weights lie as products want them, and large ones as they
/// came, since products pack those anyway.
Strides layout_for(const Sliding& s, const Tensor& weight) {
  const bool by_rows = has_small_weights(s) || weight.strides()[0] < weight.strides()[1];
  return dense_strides(weight.shape(), by_rows ? Strides{1, 2, 4, 3} : Strides{2, 1, 4, 3});
}

Planes planes_of(const Sliding& s, float* data, const Strides& layout, Range outputs) {
  const Matrix<float> first = {data, s.channels, s.outputs, layout[1], layout[0]};
  return {first.columns_of(outputs), s.channels * s.outputs};
}

/// Calls `body(start, count)` on shares of a plane of weights, none shorter than a vector.
template <class Body>
void share_plane(const Backend& backend, const Sliding& s, const Body& body) {
  for_each_range(backend.threads(), s.outputs, 64 * s.channels,
                 [&](Range share) { body(share.begin * s.channels, share.size() * s.channels); });
}

enum class Taps : std::uint8_t { in_order, reversed };

void slide(Backend& backend, const Sliding& s, const Tensor& weight, Taps order,
           const float* bias) {
  const Strides layout = layout_for(s, weight);
  const std::int64_t step = s.channels * s.outputs;
  const Tensor planes = backend.empty({16, step}, DType::f32);
  const Tensor taps = staged_input(backend, weight, layout, DType::f32);
  const bool reverses = order == Taps::reversed;
  share_plane(backend, s, [&](std::int64_t start, std::int64_t count) {
    HWY_DYNAMIC_DISPATCH(taps_to_planes)(data_of<float>(taps) + (reverses ? 8 * step : 0) + start,
                                         reverses ? -step : step, data_of<float>(planes) + start,
                                         step, count);
  });
  const Blocks blocks(s, backend.threads());
  share_tasks(backend, s, blocks.count, blocks.work_each,
              [&](const Sliding& part, Range outputs, std::int64_t block) {
                HWY_DYNAMIC_DISPATCH(convolve_tiles)
                (part, planes_of(s, data_of<float>(planes), layout, outputs),
                 bias != nullptr ? bias + outputs.begin : nullptr, blocks[block]);
              });
}

}  // namespace

bool suits(const Sliding& s) {
  const auto& [kernel, stride, padding, dilation] = s.window;
  return kernel == 3 && stride == 1 && dilation == 1 && s.groups == 1 &&
         std::max(padding.height, padding.width) <= 2 && std::min(s.channels, s.outputs) >= 16 &&
         tiles_of(s) >= 64 && 5 * tiles_of(s) <= 2 * s.y.rows;
}

void convolve(Backend& backend, const Sliding& s, const Tensor& weight, const float* bias) {
  slide(backend, s, weight, Taps::in_order, bias);
}

void input_grad(Backend& backend, const Sliding& s, const Tensor& weight) {
  slide(backend, s.backwards(), view::transpose(weight, 0, 1), Taps::reversed, nullptr);
}

void weight_grad(Backend& backend, const Sliding& s, Destination dweight) {
  const Strides layout = layout_for(s, dweight.tensor());
  const std::int64_t step = s.channels * s.outputs;
  const int most_layers = layers_of_sums(tiles_of(s) / 512);
  const Blocks blocks(s, most_layers);
  const int layers = layers_of_sums(std::min<std::int64_t>(most_layers, blocks.count));
  const Tensor sums = backend.empty({layers, 16, step}, DType::f32);
  share_tasks(backend, s, layers, blocks.count / layers * blocks.work_each,
              [&](const Sliding& part, Range outputs, std::int64_t layer) {
                const Planes own =
                    planes_of(s, matrix_of<float>(sums, layer).data, layout, outputs);
                const Range share = share_of(blocks.count, layer, layers);
                for (std::int64_t n = share.begin; n < share.end; ++n)
                  HWY_DYNAMIC_DISPATCH(sum_tiles)(part, own, n > share.begin, blocks[n]);
              });
  const Tensor planes = add_layers(backend, sums);
  with_overwritten_output(backend, dweight, layout, DType::f32, [&](const Tensor& taps) {
    share_plane(backend, s, [&](std::int64_t start, std::int64_t count) {
      HWY_DYNAMIC_DISPATCH(planes_to_taps)
      (data_of<float>(planes) + start, data_of<float>(taps) + start, step, count);
    });
  });
}

}  // namespace winograd
}  // namespace spool::detail::cpu
#endif
