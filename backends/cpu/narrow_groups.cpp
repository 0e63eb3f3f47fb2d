// Vectors run across the groups, and a tile is eight neighbouring places of one row. Their windows
// overlap, so each pixel is loaded once for several taps. Padding is never written out.

#include "spool/backends/cpu/narrow_groups.h"

#include <functional>
#include <span>
#include <vector>

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/layers_of_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/narrow_groups.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// With the weights of the longest run and a pixel, their sums fit in sixteen registers.
constexpr int tile_places = 8;
constexpr int longest_run = 4;

/// Taps of one row of the kernel, such that tap t of place p meets the run's pixel p + t.
struct Run {
  Run(std::int64_t first_weight, int count) : weight(first_weight), taps(count) {}

  std::array<const float*, tile_places + longest_run - 1> pixels;  // padding points at zeros
  std::int64_t weight;                                             // the offset of tap 0
  int taps;
};

struct Tile {
  std::vector<Run> runs;
  std::int64_t shift = 0;  // to add to all their pixels
  std::int64_t weight_step = 0;
  Matrix<float> y{};  // its places
  /// What later tiles will be the first to touch, in stretches as large as `tile_places` of y.
  std::vector<const float*> ahead;

  /// A vector's share of those. The processor does not see the order in a tile's accesses.
  template <class D>
  HWY_INLINE void fetch_ahead(D /*d*/, std::int64_t j) const {
    for (const float* stretch : ahead) {
      unrolled<tile_places * hn::MaxLanes(D()) / 16>(
          [&](int n) { fetch<Cache::second>(stretch + j * tile_places + 16 * n); });
    }
  }
};

/// Copies pixels once for each channel of a group. In copy c, each output finds channel c of its
/// own group at its own position.
void spread_channels(const Sliding& s, const Matrix<const float> from, const Matrix<float> to) {
  const Full<float> d;
  const std::int64_t outputs = s.y.columns;
  const bool stays_in_vector =
      s.channels == s.outputs && lanes_of(d) % s.outputs == 0 && outputs % lanes_of(d) == 0;
  for (std::int64_t c = 0; c < s.channels; ++c) {
    if (!stays_in_vector) {
      for (std::int64_t n = 0; n < s.outputs; ++n) {
        put_matrix<float>({from.at(0, c), from.rows, s.groups, from.row_stride, s.channels},
                          {to.at(0, c * outputs + n), to.rows, s.groups, to.row_stride, s.outputs},
                          false);
      }
      continue;
    }
    std::array<std::int32_t, 16> sources{};
    for (std::int64_t lane = 0; lane < lanes_of(d); ++lane)
      sources.at(lane) = static_cast<std::int32_t>(lane / s.outputs * s.outputs + c);
    const auto table = hn::SetTableIndices(d, sources.data());
    for (std::int64_t i = 0; i < from.rows; ++i) {
      for (std::int64_t j = 0; j < outputs; j += lanes_of(d)) {
        hn::StoreU(hn::TableLookupLanes(hn::LoadU(d, from.data + i * from.row_stride + j), table),
                   d, to.data + i * to.row_stride + c * outputs + j);
      }
    }
  }
}

/// The lines of pixels under one band, in which each output finds its channels at its own position.
/// Depthwise, those are the image's own.
class Lines {
 public:
  Lines(const Sliding& s, Range rows, Range columns)
      : pitch(s.is_depthwise() ? s.x.row_stride : odd_lines(s.channels * s.y.columns)), s_(s) {
    if (s.is_depthwise()) return;
    const auto line_under = [&](std::int64_t row, std::int64_t tap) {
      return row / s.result_size.height * s.size.height +
             s.nearest_pixel(0, row % s.result_size.height, tap);
    };
    top_ = line_under(rows.begin, 0);
    left = s.nearest_pixel(1, columns.begin, 0);
    width_ = s.nearest_pixel(1, columns.end - 1, s.window.kernel.width - 1) + 1 - left;
    is_copied_.resize(line_under(rows.end - 1, s.window.kernel.height - 1) + 1 - top_);
    thread_local KernelMemory memory;
    copy_ = memory.hold<float>(std::ssize(is_copied_) * width_ * pitch);
  }

  /// Pixel `left` of a line, which is counted through the batch.
  const float* operator[](std::int64_t line) {
    const std::int64_t first = line * s_.size.width + left;
    if (copy_ == nullptr) return s_.x.at(first, 0);
    float* const own = copy_ + (line - top_) * width_ * pitch;
    if (std::exchange(is_copied_[line - top_], 1) == 0)
      spread_channels(s_, s_.x.rows_of({first, first + width_}), {own, width_, pitch, pitch, 1});
    return own;
  }

  std::int64_t pitch;  // from pixel to pixel
  std::int64_t left = 0;

 private:
  const Sliding& s_;
  std::int64_t top_ = 0;
  std::int64_t width_ = 0;
  float* copy_ = nullptr;
  std::vector<std::uint8_t> is_copied_;
};

/// Goes through the tiles of a convolution. A tile's places lie `spread.width` apart, so that the
/// same taps of each fall on pixels.
class Tiles {
 public:
  explicit Tiles(const Sliding& s)
      : s_(s),
        taps_(s.window.kernel.height * s.window.kernel.width),
        tap_step_((s.has_taps_outside ? s.channels : 1) * s.y.columns),
        zeros_(s.y.columns) {
    const std::int64_t distance = s.window.stride.width * s.spread.width;
    const std::int64_t dilation = s.window.dilation.width;
    gap_ = distance % dilation == 0 ? distance / dilation : s.window.kernel.width;
    tile_.weight_step = (s.is_reversed ? -gap_ : gap_) * tap_step_;
  }

  void for_each(const Bands& bands, Range share, const std::function<void(const Tile&)>& use) {
    for (std::int64_t band = share.begin; band < share.end; ++band) {
      const auto [rows, columns] = bands[band];
      Lines lines(s_, rows, columns);
      for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        find_kernel_rows(row, lines);
        for (std::int64_t phase = 0; phase < s_.spread.width; ++phase)
          go_along(row, {columns.begin + phase, columns.end}, lines, use);
      }
    }
  }

 private:
  /// A row of the kernel that lies on a line of pixels.
  struct KernelRow {
    const float* line;
    std::int64_t first_tap;
  };

  /// A division takes as long as a tenth of a tile, and most convolutions need none.
  std::int64_t pixel_at(std::int64_t position, int axis) const {
    const std::int64_t spread = s_.spread[axis];
    return spread > 2 ? position / spread : spread == 2 ? position / 2 : position;
  }

  void find_kernel_rows(std::int64_t row, Lines& lines) {
    const std::int64_t image = row / s_.result_size.height;
    kernel_rows_.clear();
    for (std::int64_t i = 0; i < s_.window.kernel.height; ++i) {
      const std::int64_t down = s_.position(0, row - image * s_.result_size.height, i);
      const std::int64_t line = pixel_at(down, 0);
      if (down >= 0 && down == line * s_.spread.height && line < s_.size.height)
        kernel_rows_.push_back({lines[image * s_.size.height + line], i * s_.window.kernel.width});
    }
  }

  void go_along(std::int64_t row, Range columns, const Lines& lines,
                const std::function<void(const Tile&)>& use) {
    const std::int64_t spread = s_.spread.width;
    bool was_inside = false;
    std::int64_t place = columns.begin;
    for (std::int64_t left = divide_up(columns.size(), spread); left > 0; left -= tile_places) {
      const std::int64_t last = place + (tile_places - 1) * spread;
      const bool is_inside =
          left >= tile_places && s_.position(1, place, 0) >= 0 &&
          s_.position(1, last, s_.window.kernel.width - 1) < s_.size.width * spread;
      tile_.y = {s_.y.at(row * s_.result_size.width + place, 0),
                 std::min<std::int64_t>(left, tile_places), s_.y.columns, spread * s_.y.row_stride,
                 1};
      if (std::exchange(was_inside, is_inside) && is_inside) {
        tile_.shift += tile_places * s_.window.stride.width * lines.pitch;
      } else {
        find_runs(place, lines);
      }
      find_what_is_ahead(place, lines);
      use(tile_);
      place = last + spread;
    }
  }

  void find_what_is_ahead(std::int64_t place, const Lines& lines) {
    const std::int64_t stretch = tile_places * s_.y.columns;
    const Size2d stride = s_.window.stride;
    tile_.ahead.assign(1, tile_.y.data + stretch * s_.spread.width);
    if (s_.spread.width > 1 && place % 2 == 1) tile_.ahead[0] += stretch - s_.y.columns;
    if (!s_.is_depthwise()) return;
    const std::int64_t pixel = pixel_at(s_.position(1, place, s_.window.kernel.width - 1), 1);
    const std::int64_t fresh = std::min(stride.height, std::ssize(kernel_rows_));
    for (const KernelRow& row : std::span(kernel_rows_).last(fresh)) {
      for (std::int64_t n = 0; n < stride.width; ++n)
        tile_.ahead.push_back(row.line + pixel * lines.pitch + (stride.width + n) * stretch);
    }
  }

  void find_runs(std::int64_t place, const Lines& lines) {
    const std::int64_t width = s_.window.kernel.width;
    const std::int64_t channel_step = (s_.has_taps_outside ? 1 : taps_) * s_.y.columns;
    tile_.runs.clear();
    tile_.shift = 0;
    for (std::int64_t start = 0; start < std::min(gap_, width); ++start) {
      for (std::int64_t tap = start; tap < width; tap += longest_run * gap_) {
        const std::int64_t across = s_.position(1, place, tap);
        const std::int64_t first = pixel_at(across, 1);
        if (across != first * s_.spread.width) continue;
        const auto taps =
            static_cast<int>(std::min<std::int64_t>(divide_up(width - tap, gap_), longest_run));
        // Where each of the run's pixels lies in a line, or -1 for padding and for what no place
        // needs.
        std::array<std::int64_t, tile_places + longest_run - 1> offsets;
        for (std::int64_t q = 0; q < std::ssize(offsets); ++q) {
          const std::int64_t pixel = first + q * s_.window.stride.width;
          const bool is_there = pixel >= 0 && pixel < s_.size.width && q < tile_.y.rows + taps - 1;
          offsets[q] = is_there ? (pixel - lines.left) * lines.pitch : -1;
        }
        for (const auto [line, first_tap] : kernel_rows_) {
          const std::int64_t own = s_.is_reversed ? taps_ - 1 - first_tap - tap : first_tap + tap;
          for (std::int64_t c = 0; c < s_.channels; ++c) {
            Run& run = tile_.runs.emplace_back(own * tap_step_ + c * channel_step, taps);
            const float* const copy = line + c * s_.y.columns;
            for (std::size_t q = 0; q < offsets.size(); ++q)
              run.pixels[q] = offsets[q] < 0 ? zeros_.data() : copy + offsets[q];
          }
        }
      }
    }
  }

  const Sliding& s_;
  std::int64_t taps_;
  std::int64_t tap_step_;  // in the weights
  std::int64_t gap_;  // between the taps of a run, whose pixels lie as far apart as its places'
  std::vector<float> zeros_;
  std::vector<KernelRow> kernel_rows_;
  Tile tile_;
};

/// Calls `body(taps)` with the run's number of taps as a constant.
template <class Body>
HWY_INLINE void with_taps(const Run& run, const Body& body) {
  if (run.taps == 3) return body(std::integral_constant<int, 3>());
  if (run.taps == 4) return body(std::integral_constant<int, 4>());
  if (run.taps == 2) return body(std::integral_constant<int, 2>());
  body(std::integral_constant<int, 1>());
}

/// Calls `use(place, tap, pixel)` for the run's taps at so many places, with a vector from `offset`
/// on.
template <int Taps, class D, class Use>
HWY_INLINE void for_each_meeting(D d, const Run& run, std::int64_t places, std::int64_t offset,
                                 const Use& use) {
  hn::Vec<D> pixels[tile_places + Taps - 1];
  const auto load = [&](int q) HWY_ATTR { pixels[q] = hn::LoadU(d, run.pixels[q] + offset); };
  unrolled<Taps - 1>(load);
#pragma GCC unroll 8
  for (int place = 0; place < tile_places; ++place) {
    if (place > 0 && place == places) break;
    load(place + Taps - 1);
    unrolled<Taps>([&](int tap) HWY_ATTR { use(place, tap, pixels[place + tap]); });
  }
}

void convolve_tile(const Tile& tile, const float* weight, const float* bias) {
  const Matrix<float> y = tile.y;
  for_lanes<float>(y.columns, [&](auto d, std::int64_t j) HWY_ATTR {
    using Vector = hn::Vec<decltype(d)>;
    tile.fetch_ahead(d, j);
    const Vector start = bias != nullptr ? hn::LoadU(d, bias + j) : hn::Zero(d);
    Vector sums[tile_places];
    unrolled<tile_places>([&](int place) HWY_ATTR { sums[place] = start; });
    for (const Run& run : tile.runs) {
      with_taps(run, [&]<int Taps>(std::integral_constant<int, Taps>) HWY_ATTR {
        Vector weights[Taps];
        unrolled<Taps>([&](int tap) HWY_ATTR {
          weights[tap] = hn::LoadU(d, weight + (run.weight + tap * tile.weight_step + j));
        });
        for_each_meeting<Taps>(d, run, tile_places, tile.shift + j,
                               [&](int place, int tap, Vector pixel) HWY_ATTR {
                                 sums[place] = hn::MulAdd(pixel, weights[tap], sums[place]);
                               });
      });
    }
    unrolled<tile_places>([&](int place) HWY_ATTR {
      if (place < y.rows) hn::StoreU(sums[place], d, y.data + place * y.row_stride + j);
    });
  });
}

void sum_tile(const Tile& tile, float* dweight) {
  const Matrix<float> dy = tile.y;
  const std::int64_t weight_step = tile.weight_step;
  for_lanes<float>(dy.columns, [&](auto d, std::int64_t j) HWY_ATTR {
    using Vector = hn::Vec<decltype(d)>;
    tile.fetch_ahead(d, j);
    Vector factors[tile_places];
    unrolled<tile_places>([&](int place) HWY_ATTR {
      factors[place] =
          place < dy.rows ? hn::LoadU(d, dy.data + place * dy.row_stride + j) : hn::Zero(d);
    });
    for (const Run& run : tile.runs) {
      with_taps(run, [&]<int Taps>(std::integral_constant<int, Taps>) HWY_ATTR {
        Vector sums[Taps];
        unrolled<Taps>([&](int tap) HWY_ATTR { sums[tap] = hn::Zero(d); });
        for_each_meeting<Taps>(d, run, dy.rows, tile.shift + j,
                               [&](int place, int tap, Vector pixel) HWY_ATTR {
                                 sums[tap] = hn::MulAdd(pixel, factors[place], sums[tap]);
                               });
        float* const totals = dweight + run.weight + j;
        unrolled<Taps>([&](int tap) HWY_ATTR {
          float* const total = totals + tap * weight_step;
          hn::StoreU(hn::Add(hn::LoadU(d, total), sums[tap]), d, total);
        });
      });
    }
  });
}

void convolve_narrow_bands(const Sliding& s, const float* weight, const float* bias,
                           const Bands& bands, Range share) {
  Tiles(s).for_each(bands, share, [&](const Tile& tile) { convolve_tile(tile, weight, bias); });
}

/// Overwrites `dweight` with the sums over the bands of `share`.
void sum_narrow_bands(const Sliding& s, float* dweight, const Bands& bands, Range share) {
  std::fill_n(dweight, s.terms * s.y.columns, 0.0F);
  Tiles(s).for_each(bands, share, [&](const Tile& tile) { sum_tile(tile, dweight); });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(convolve_narrow_bands);
HWY_EXPORT(sum_narrow_bands);

namespace narrow_groups {
namespace {

/// The bands decide the order of the weights' sums, and so follow only the sizes.
Bands bands_of(const Sliding& s) {
  return {s, std::clamp<std::int64_t>(s.places_in_cache(s.channels * s.y.columns), 24, 768)};
}

}  // namespace

void convolve(Backend& backend, const Sliding& s, const float* weight, const float* bias) {
  const Bands bands = bands_of(s);
  const std::int64_t work = s.y.rows * s.work_for_each_place();
  for_each_range(backend.threads(), bands.count, work / bands.count + 1, [&](Range share) {
    HWY_DYNAMIC_DISPATCH(convolve_narrow_bands)(s, weight, bias, bands, share);
  });
}

Tensor weight_grad(Backend& backend, const Sliding& s) {
  const Bands bands = bands_of(s);
  const std::int64_t work = s.y.rows * s.work_for_each_place();
  const int layers = layers_of_sums(std::min({bands.count, work >> 17, s.y.rows / 64}));
  const Tensor sums = backend.empty({layers, s.terms, s.y.columns}, DType::f32);
  for_each_range(backend.threads(), layers, work / layers + 1, [&](Range range) {
    for (std::int64_t n = range.begin; n < range.end; ++n) {
      HWY_DYNAMIC_DISPATCH(sum_narrow_bands)
      (s, matrix_of<float>(sums, n).data, bands, share_of(bands.count, n, layers));
    }
  });
  return add_layers(backend, sums);
}

}  // namespace narrow_groups
}  // namespace spool::detail::cpu
#endif
