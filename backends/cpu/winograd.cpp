// Winograd's method for many tiles: the weights are transformed once, and the tiles a block at a
// time, which stays in the cache.

#include "spool/backends/cpu/winograd.h"

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/layers_of_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/winograd.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The planes of some tiles, on the calling thread. Those of x are filled in.
struct TileBlock {
  TileBlock(const Sliding& s, Range tiles) {
    const auto step_for = [&](std::int64_t width) { return odd_lines(tiles.size() * width); };
    const std::int64_t widest = round_up(std::max(s.channels, s.outputs), 16);
    thread_local KernelMemory memory;
    zeros = memory.hold<float>(2 * widest + 16 * (step_for(s.channels) + step_for(s.outputs)));
    std::fill_n(zeros, widest, 0.0F);
    unused = zeros + widest;
    x = {{unused + widest, tiles.size(), s.channels, s.channels, 1}, step_for(s.channels)};
    y = {{x[16].data, tiles.size(), s.outputs, s.outputs, 1}, step_for(s.outputs)};
    transform_pixels(s, tiles, x, zeros);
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
  write_results(s, tiles, block.y, bias != nullptr ? bias : block.zeros, block.unused);
}

void sum_tiles(const Sliding& s, const Planes& weights, bool adds, Range tiles) {
  const TileBlock block(s, tiles);
  transform_results(s, tiles, block.y, block.zeros);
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

bool has_small_weights(const Sliding& s) { return s.channels * s.outputs <= 4096; }

/// The tiles in nearly equal blocks, whose number is a multiple of `multiple` if they stay long
/// enough. Where the weights' planes fit L2, a block's fit beside them; else a block is enough to
/// be worth fetching those for.
struct Blocks {
  Blocks(const Sliding& s, int multiple, std::int64_t least = 24) : tiles(tiles_of(s)) {
    const bool is_small = has_small_weights(s);
    const std::int64_t most =
        is_small ? std::max(std::min<std::int64_t>(512 / (s.channels + s.outputs), 8) * 6, least)
                 : 192;
    count = round_up(divide_up(tiles, most),
                     std::min<std::int64_t>(multiple, divide_up(tiles, is_small ? 24 : 96)));
    work_each = 8 * tiles / count * s.channels * s.outputs;
  }

  Range operator[](std::int64_t n) const { return aligned_share(tiles, 6, n, count); }

  std::int64_t tiles;
  std::int64_t count;
  std::int64_t work_each;
};

/// The convolution of these channels that gives these outputs.
Sliding part_of(Sliding s, Range channels, Range outputs) {
  s.x = s.x.columns_of(channels);
  s.y = s.y.columns_of(outputs);
  s.channels = channels.size();
  s.outputs = outputs.size();
  return s;
}

/// At most `most` shares of some channels or outputs, each a multiple of `shortest` but the last.
struct Shares {
  Shares(std::int64_t all, std::int64_t most, std::int64_t shortest)
      : size(all),
        unit(shortest),
        units(std::max<std::int64_t>(all / unit, 1)),
        count(std::min(most, units)) {}
  Range operator[](std::int64_t n) const {
    const Range own = share_of(units, n, count);
    return {own.begin * unit, own.end == units ? size : own.end * unit};
  }

  std::int64_t size;
  std::int64_t unit;
  std::int64_t units;
  std::int64_t count;
};

/// Taps are outermost. Within one, small weights lie as products want them, and large ones as they
/// came, since products pack those anyway.
Strides layout_for(const Sliding& s, const Tensor& weight) {
  const bool by_rows = has_small_weights(s) || weight.strides()[0] < weight.strides()[1];
  return dense_strides(weight.shape(), by_rows ? Strides{1, 2, 4, 3} : Strides{2, 1, 4, 3});
}

Planes planes_of(const Sliding& s, float* data, const Strides& layout, Range channels,
                 Range outputs) {
  const Matrix<float> first = {data, s.channels, s.outputs, layout[1], layout[0]};
  return {first.part(channels, outputs), s.channels * s.outputs};
}

/// Calls `body(start, count)` on shares of a plane of weights, none shorter than a vector.
template <class Body>
void share_plane(const Backend& backend, const Sliding& s, const Body& body) {
  for_each_range(backend.threads(), s.outputs, 64 * s.channels,
                 [&](Range share) { body(share.begin * s.channels, share.size() * s.channels); });
}

void slide(Backend& backend, const Sliding& s, const Tensor& weight, const float* bias) {
  const Strides layout = layout_for(s, weight);
  const std::int64_t step = s.channels * s.outputs;
  const Tensor planes = backend.empty({16, step}, DType::f32);
  const Tensor taps = staged_input(backend, weight, layout, DType::f32);
  const bool reverses = s.is_reversed;
  share_plane(backend, s, [&](std::int64_t start, std::int64_t count) {
    HWY_DYNAMIC_DISPATCH(taps_to_planes)(data_of<float>(taps) + (reverses ? 8 * step : 0) + start,
                                         reverses ? -step : step, data_of<float>(planes) + start,
                                         step, count);
  });
  const Blocks blocks(s, backend.threads());
  const int threads = parts_for(backend.threads(), blocks.count * blocks.work_each);
  const Shares outputs(s.outputs, cuts_for(threads, blocks.count), 32);
  const Range channels = {0, s.channels};
  for_each_range(
      threads, blocks.count * outputs.count, blocks.work_each / outputs.count, [&](Range range) {
        for (std::int64_t n = range.begin; n < range.end; ++n) {
          const Range own = outputs[n / blocks.count];
          HWY_DYNAMIC_DISPATCH(convolve_tiles)
          (part_of(s, channels, own), planes_of(s, data_of<float>(planes), layout, channels, own),
           bias != nullptr ? bias + own.begin : nullptr, blocks[n % blocks.count]);
        }
      });
}

}  // namespace

bool suits(const Sliding& s) {
  const auto& [kernel, stride, padding, dilation] = s.window;
  return kernel == 3 && stride == 1 && s.groups == 1 && padding.height <= 2 * dilation.height &&
         padding.width <= 2 * dilation.width && std::min(s.channels, s.outputs) >= 16 &&
         s.channels * s.outputs >= 512 && (tiles_of(s) >= 64 || has_few_tiles(s)) &&
         5 * tiles_of(s) <= 2 * s.y.rows;
}

void convolve(Backend& backend, const Sliding& s, const Tensor& weight, const float* bias) {
  if (has_few_tiles(s)) return convolve_few_tiles(backend, s, weight, bias);
  slide(backend, s, weight, bias);
}

void input_grad(Backend& backend, const Sliding& s, const Tensor& weight) {
  if (has_few_tiles(s)) return convolve_few_tiles(backend, s.backwards(), weight, nullptr);
  slide(backend, s.backwards(), view::transpose(weight, 0, 1), nullptr);
}

void weight_grad(Backend& backend, const Sliding& s, Destination dweight) {
  // So few tiles would also make too few layers for the threads.
  if (has_few_tiles(s) || (std::min(s.channels, s.outputs) >= 64 && tiles_of(s) <= 256))
    return sum_few_tiles(backend, s, dweight);
  const Strides layout = layout_for(s, dweight.tensor());
  const std::int64_t step = s.channels * s.outputs;
  const int most_layers = layers_of_sums(tiles_of(s) / 256);
  const Blocks blocks(s, most_layers, 48);  // each block reads and writes all sums
  const int layers = layers_of_sums(std::min<std::int64_t>(most_layers, blocks.count));
  const Tensor sums = backend.empty({layers, 16, step}, DType::f32);
  const int threads = parts_for(backend.threads(), blocks.count * blocks.work_each);
  const int cuts = cuts_for(threads, layers);
  const Shares outputs(s.outputs, cuts, 32);
  const Shares channels(s.channels, divide_up(cuts, outputs.count), 16);
  const std::int64_t tasks = layers * outputs.count * channels.count;
  for_each_range(threads, tasks, blocks.count * blocks.work_each / tasks, [&](Range range) {
    for (std::int64_t task = range.begin; task < range.end; ++task) {
      const std::int64_t layer = task / channels.count / outputs.count;
      const Range own_channels = channels[task % channels.count];
      const Range own_outputs = outputs[task / channels.count % outputs.count];
      const Planes own =
          planes_of(s, matrix_of<float>(sums, layer).data, layout, own_channels, own_outputs);
      const Range share = share_of(blocks.count, layer, layers);
      for (std::int64_t n = share.begin; n < share.end; ++n) {
        HWY_DYNAMIC_DISPATCH(sum_tiles)
        (part_of(s, own_channels, own_outputs), own, n > share.begin, blocks[n]);
      }
    }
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
