// Winograd's method for few tiles and large weights: the tiles are transformed once, and the
// weights a block at a time, so that their planes never leave the cache.

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/layers_of_sums.h"
#include "spool/backends/cpu/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/winograd_few_tiles.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

using winograd::AllPlanes;
using winograd::Blocking;
constexpr std::int64_t block_side = Blocking::widest;

/// A block of the weights [outputs, channels x 9], as taps and as planes [channels, outputs].
struct WeightBlock {
  WeightBlock(const Matrix<float>& weights, Range outputs, Range channels)
      : source(weights.part(outputs, {9 * channels.begin, 9 * channels.end})) {
    const std::int64_t pitch = round_up(outputs.size(), 16);
    const std::int64_t step = odd_lines(channels.size() * pitch);
    thread_local KernelMemory memory;
    float* const room = memory.hold<float>(25 * step);
    taps = {room, source.columns, outputs.size(), pitch, 1};
    planes = {{room + 9 * step, channels.size(), outputs.size(), pitch, 1}, step};
  }

  Matrix<float> source;
  Matrix<float> taps{};
  Planes planes{};
};

/// `dy` may be null.
void fill_planes(const Sliding& s, Range tiles, const AllPlanes& x, const AllPlanes* dy) {
  std::array<float, 2 * block_side> zeros{};
  Sliding part = s;
  for (std::int64_t n = 0; n < x.blocks.count(); ++n) {
    part.x = s.x.columns_of(x.blocks[n]);
    transform_pixels(part, tiles, x.of(tiles, x.blocks[n]), zeros.data());
  }
  for (std::int64_t n = 0; dy != nullptr && n < dy->blocks.count(); ++n) {
    part.y = s.y.columns_of(dy->blocks[n]);
    transform_results(part, tiles, dy->of(tiles, dy->blocks[n]), zeros.data());
  }
}

void convolve_outputs(Sliding s, const AllPlanes& x, const Matrix<float>& weights,
                      const float* bias, Range tiles, Range outputs) {
  const std::int64_t step = odd_lines(tiles.size() * outputs.size());
  thread_local KernelMemory memory;
  float* const room = memory.hold<float>(16 * step);
  const Planes y = {{room, tiles.size(), outputs.size(), outputs.size(), 1}, step};
  for (std::int64_t n = 0; n < x.blocks.count(); ++n) {
    const Range channels = x.blocks[n];
    const WeightBlock block = s.is_reversed ? WeightBlock(weights, channels, outputs)
                                            : WeightBlock(weights, outputs, channels);
    put_matrix<float>(block.source.transposed(), block.taps, false);
    for (std::int64_t c = 0; c < block.planes.first.rows; ++c) {
      const std::int64_t next = s.is_reversed ? -block.taps.row_stride : block.taps.row_stride;
      const float* first = block.taps.at(9 * c + (s.is_reversed ? 8 : 0), 0);
      transform<FromWeights>(
          block.taps.columns, [=](int tap) { return first + tap * next; }, block.planes.row(c),
          nullptr);
    }
    for (int plane = 0; plane < 16; ++plane) {
      const Matrix<float> b = block.planes[plane];
      multiply_alone({x.of(tiles, channels)[plane], s.is_reversed ? b.transposed() : b, y[plane],
                      n > 0, long_chain(channels.size())});
    }
  }
  s.y = s.y.columns_of(outputs);
  std::array<float, 2 * block_side> zeros{};
  std::array<float, 2 * block_side> unused;
  write_results(s, tiles, y, bias != nullptr ? bias + outputs.begin : zeros.data(), unused.data());
}

void sum_block(const AllPlanes& x, const AllPlanes& dy, const Matrix<float>& dweights, bool adds,
               Range outputs, Range channels) {
  const WeightBlock block(dweights, outputs, channels);
  for (int plane = 0; plane < 16; ++plane) {
    multiply_alone({x.of({0, x.tiles}, channels)[plane].transposed(),
                    dy.of({0, x.tiles}, outputs)[plane], block.planes[plane], false,
                    long_chain(x.tiles)});
  }
  for (std::int64_t c = 0; c < channels.size(); ++c) {
    transform<ToWeights>(
        outputs.size(), block.planes.row(c),
        [taps = block.taps, c](int tap) { return taps.data + (9 * c + tap) * taps.row_stride; },
        nullptr);
  }
  put_matrix<float>(block.taps.transposed(), block.source, adds);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(fill_planes);
HWY_EXPORT(convolve_outputs);
HWY_EXPORT(sum_block);

namespace winograd {
namespace {

void fill_all(const Backend& backend, const Sliding& s, const AllPlanes& x, const AllPlanes* dy) {
  for_each_range(backend.threads(), x.tiles, 64 * s.channels,
                 [&](Range tiles) { HWY_DYNAMIC_DISPATCH(fill_planes)(s, tiles, x, dy); });
}

Matrix<float> as_rows(const Tensor& weight) {
  return {data_of<float>(weight), weight.size(0), 9 * weight.size(1), 9 * weight.size(1), 1};
}

}  // namespace

void convolve_few_tiles(Backend& backend, const Sliding& s, const Tensor& weight,
                        const float* bias) {
  const std::int64_t tiles = tiles_of(s);
  const AllPlanes x(backend, tiles, s.channels);
  fill_all(backend, s, x, nullptr);
  const Tensor staged = packed(backend, weight, DType::f32);
  const Blocking outputs = Blocking::among(backend.threads(), s.outputs, 32);
  const std::int64_t blocks = outputs.count();
  // Each share of the tiles transforms the weights again.
  const std::int64_t cuts =
      std::clamp<std::int64_t>(tiles / 16, 1, cuts_for(backend.threads(), blocks));
  for_each_range(backend.threads(), blocks * cuts, 8 * tiles / cuts * s.channels * outputs.side,
                 [&](Range range) {
                   for (std::int64_t n = range.begin; n < range.end; ++n) {
                     HWY_DYNAMIC_DISPATCH(convolve_outputs)
                     (s, x, as_rows(staged), bias, share_of(tiles, n % cuts, cuts),
                      outputs[n / cuts]);
                   }
                 });
}

void sum_few_tiles(Backend& backend, const Sliding& s, Destination dweight) {
  const std::int64_t tiles = tiles_of(s);
  const AllPlanes x(backend, tiles, s.channels);
  const AllPlanes dy(backend, tiles, s.outputs);
  fill_all(backend, s, x, &dy);
  const Blocking outputs = Blocking::among(backend.threads(), s.outputs, 64);
  const Blocking channels =
      Blocking::among(cuts_for(backend.threads(), outputs.count()), s.channels, 16);
  const std::int64_t across = channels.count();
  const auto sum_blocks = [&](Destination staged) {
    for_each_range(backend.threads(), outputs.count() * across,
                   8 * tiles * outputs.side * channels.side, [&](Range range) {
                     for (std::int64_t n = range.begin; n < range.end; ++n) {
                       HWY_DYNAMIC_DISPATCH(sum_block)
                       (x, dy, as_rows(staged.tensor()), staged.request() == Request::add,
                        outputs[n / across], channels[n % across]);
                     }
                   });
  };
  with_staged_output(backend, dweight, contiguous_strides(dweight.tensor().shape()), DType::f32,
                     sum_blocks);
}

}  // namespace winograd
}  // namespace spool::detail::cpu
#endif
