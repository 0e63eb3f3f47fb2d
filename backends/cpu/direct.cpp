// The windows of a band are a matrix [places, terms] that is never written out. Times the weights
// it gives the results, and its transpose times their gradient gives the weights'.

#include "spool/backends/cpu/direct.h"

#include <span>

#include "spool/backends/cpu/layers_of_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/direct.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/band-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

using Offsets = std::span<const std::int64_t>;

constexpr std::int64_t float_lanes = hn::MaxLanes(Full<float>());
constexpr bool has_32_registers = float_lanes == 16;
constexpr std::int64_t tile_width = (has_32_registers ? 4 : 2) * float_lanes;

/// c = start + a b, or c += a b, for the matrix a(i, k) = data[rows[i] + columns[k]].
struct OffsetProduct {
  const float* data;
  Offsets rows;
  Offsets columns;
  Matrix<const float> b;  // by rows, which can be read up to a whole vector
  Matrix<float> c;        // by rows
  const float* start;     // a row like b's
  bool adds;
};

/// Whether `count` offsets are those of neighbours.
HWY_INLINE bool are_neighbours(const std::int64_t* offsets, int count) {
  for (int n = 1; n < count; ++n) {
    if (offsets[n] != offsets[0] + n) return false;
  }
  return true;
}

/// Which numbers of a lie side by side, so that a tile finds them with fewer steps.
enum class Neighbours : std::uint8_t { none, terms, rows };

/// Adds all terms to the tile whose rows of a begin at `rows`.
template <int Rows, int Vectors, Neighbours Near>
HWY_INLINE void add_terms(hn::Vec<Full<float>>* sums, const float* const* rows,
                          const OffsetProduct& p) {
  const Full<float> d;
  const float* b = p.b.data;
  const std::int64_t* column = p.columns.data();
  const std::int64_t* const end = column + p.columns.size();
  do {
    if constexpr (Near == Neighbours::terms) {
      for (; end - column >= 4 && are_neighbours(column, 4); column += 4, b += 4 * p.b.row_stride)
        add_to_narrow_tile<Rows, 4>(sums, rows, *column, b, p.b.row_stride);
      if (column == end) return;
    }
    const float* first = rows[0] + *column;
    if (Near == Neighbours::rows) conceal(first);
    unrolled<Rows * Vectors>([&](int n) HWY_ATTR {
      const float a = Near == Neighbours::rows ? first[n / Vectors] : rows[n / Vectors][*column];
      sums[n] = hn::MulAdd(hn::Set(d, a), hn::LoadU(d, b + n % Vectors * float_lanes), sums[n]);
    });
    b += p.b.row_stride;
  } while (++column != end);
}

template <int Rows, int Vectors, Neighbours Near = Neighbours::none>
HWY_NOINLINE void multiply_offset_tiles(const OffsetProduct& p) {
  const Full<float> d;
  constexpr std::int64_t width = Vectors * float_lanes;
  alignas(64) std::array<float, Rows * width> spare;
  for (std::int64_t i = 0; i < p.c.rows; i += Rows) {
    // The last tile computes its last row several times.
    const std::int64_t count = std::min<std::int64_t>(Rows, p.c.rows - i);
    const float* rows[Rows];
    float* c = p.c.at(i, 0);
    unrolled<Rows>([&](int n) {
      rows[n] = p.data + p.rows[i + std::min<std::int64_t>(n, count - 1)];
      for (std::int64_t j = 0; j < width; j += 16) fetch(c + j);
      conceal(c += p.c.row_stride);
    });
    hn::Vec<Full<float>> sums[Rows * Vectors];
    unrolled<Rows * Vectors>(
        [&](int n) HWY_ATTR { sums[n] = hn::LoadU(d, p.start + n % Vectors * float_lanes); });
    if (Near == Neighbours::rows && (count < Rows || !are_neighbours(&p.rows[i], Rows))) {
      add_terms<Rows, Vectors, Neighbours::none>(sums, rows, p);
    } else {
      add_terms<Rows, Vectors, Near>(sums, rows, p);
    }
    const bool is_whole = count == Rows && p.c.columns == width;
    put_tile<Rows, Vectors>(sums, is_whole ? p.c.at(i, 0) : spare.data(),
                            is_whole ? p.c.row_stride : width, is_whole && p.adds);
    if (is_whole) continue;
    put_matrix<float>({spare.data(), count, p.c.columns, width, 1}, p.c.rows_of({i, i + count}),
                      p.adds);
  }
}

/// c has at most `tile_width` columns.
void multiply_by_offsets(const OffsetProduct& p) {
  const std::int64_t vectors = divide_up(p.c.columns, float_lanes);
  if constexpr (has_32_registers) {
    if (vectors == 1) {
      return p.columns.size() >= 8 && are_neighbours(p.columns.data(), 8)
                 ? multiply_offset_tiles<12, 1, Neighbours::terms>(p)
                 : multiply_offset_tiles<8, 1, Neighbours::rows>(p);
    }
    if (vectors == 2) multiply_offset_tiles<8, 2>(p);
    if (vectors == 3) multiply_offset_tiles<6, 3>(p);
    if (vectors == 4) multiply_offset_tiles<6, 4>(p);
  } else {
    vectors == 1 ? multiply_offset_tiles<8, 1>(p) : multiply_offset_tiles<6, 2>(p);
  }
}

/// Calls `body(outputs)` for those of `panels`, as many at a time as a tile has.
template <class Body>
HWY_INLINE void for_each_tile_width(const Sliding& s, Range panels, const Body& body) {
  for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
    const Range all = s.outputs_of_panel(panel);
    for (std::int64_t j = all.begin; j < all.end; j += tile_width)
      body(Range{j, std::min(j + tile_width, all.end)});
  }
}

/// Copies `b` by rows, which are filled up to whole vectors.
Matrix<const float> as_panel(const Matrix<const float>& b, float* room, bool is_there = false) {
  const Matrix<float> panel = {room, b.rows, b.columns, round_up(b.columns, float_lanes), 1};
  if (is_there) return panel;
  if (panel.row_stride > b.columns) std::fill_n(room, b.rows * panel.row_stride, 0.0F);
  put_matrix(b, panel, false);
  return panel;
}

void convolve_bands(const Sliding& s, const Matrix<const float>& weight, const float* bias,
                    const Bands& bands, Range share, Range panels) {
  Windows windows(s, bands);
  const std::int64_t chain = even_piece(s.terms, 768, 1);
  const std::int64_t each_panel = s.terms * round_up(s.outputs_of_panel(0).size(), float_lanes);
  const bool keeps_panels = share.size() > 1 && panels.size() * each_panel <= Sliding::kept_weights;
  thread_local KernelMemory memory;
  float* const room =
      memory.hold<float>(keeps_panels ? panels.size() * each_panel : chain * tile_width);
  for (std::int64_t band = share.begin; band < share.end; ++band) {
    const Matrix<float> y = s.y.rows_of(windows.enter(band));
    float* next = room;
    for_each_tile_width(s, panels, [&](Range outputs) HWY_ATTR {
      for (std::int64_t k = 0; k < s.terms; k += chain) {
        const Range terms = {k, std::min(k + chain, s.terms)};
        std::array<float, tile_width> start{};
        if (bias != nullptr && k == 0)
          std::copy_n(bias + outputs.begin, outputs.size(), start.begin());
        const Matrix<const float> b =
            as_panel(weight.part(terms, outputs), next, keeps_panels && band > share.begin);
        if (keeps_panels) next += b.rows * b.row_stride;
        multiply_by_offsets({windows.data + outputs.begin / s.outputs * s.channels, windows.places,
                             Offsets(windows.terms).subspan(k, terms.size()), b,
                             y.columns_of(outputs), start.data(), k > 0});
      }
    });
  }
}

/// Overwrites these terms of these panels of `dweight` with the sums over the bands of `share`.
void sum_bands(const Sliding& s, const Matrix<float>& dweight, const Bands& bands, Range share,
               Range panels, Range terms) {
  Windows windows(s, bands);
  thread_local KernelMemory memory;
  const std::array<float, tile_width> zeros{};
  for (std::int64_t band = share.begin; band < share.end; ++band) {
    const Range places = windows.enter(band);
    float* const room = memory.hold<float>(places.size() * tile_width);
    for_each_tile_width(s, panels, [&](Range outputs) HWY_ATTR {
      // Rows of dy that lay further apart than two tiles would fill only a few sets of the caches.
      const Matrix<const float> dy = s.y.part(places, outputs);
      const bool is_read_seldom = terms.size() <= (dy.row_stride <= 128 ? 32 : 12);
      const bool lies_well =
          dy.columns % float_lanes == 0 && (dy.row_stride <= 2 * tile_width || is_read_seldom);
      multiply_by_offsets({windows.data + outputs.begin / s.outputs * s.channels,
                           Offsets(windows.terms).subspan(terms.begin, terms.size()),
                           windows.places, lies_well ? dy : as_panel(dy, room),
                           dweight.part(terms, outputs), zeros.data(), band > share.begin});
    });
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(convolve_bands);
HWY_EXPORT(sum_bands);

namespace direct {

bool suits(const Sliding& s) {
  const auto area = [](Size2d size) {
    return static_cast<double>(size.height) * static_cast<double>(size.width);
  };
  return area({s.reach(0, s.result_size.height), s.reach(1, s.result_size.width)}) <=
         16 * (area(s.size) + area(s.result_size) * area(s.window.kernel));
}

// The order of a result's sum does not depend on the bands, so those may follow the threads.
void convolve(Backend& backend, const Sliding& s, const Matrix<const float>& weight,
              const float* bias) {
  const std::int64_t work = s.y.rows * s.work_for_each_place();
  const int threads = parts_for(backend.threads(), work);
  // Large weights are packed again for each band, so their bands are long, and threads that would
  // get too few of those share the outputs.
  const bool is_large = s.terms * s.y.columns > Sliding::kept_weights;
  const std::int64_t count = divide_up(
      s.y.rows,
      is_large ? 768 : std::clamp<std::int64_t>(s.places_in_cache(s.band_pitch()), 96, 768));
  const bool cuts_outputs = is_large && count % threads != 0 && count < 4 * std::int64_t{threads};
  const auto cuts =
      static_cast<int>(cuts_outputs ? std::min<std::int64_t>(threads, s.panels()) : 1);
  const Bands bands(s, divide_up(s.y.rows, round_up(count, divide_up(threads, cuts))));
  for_each_range(threads, cuts * bands.count, work / cuts / bands.count + 1, [&](Range range) {
    for (std::int64_t cut = range.begin / bands.count; cut * bands.count < range.end; ++cut) {
      const std::int64_t first = cut * bands.count;
      const Range share = {std::max<std::int64_t>(range.begin - first, 0),
                           std::min(range.end - first, bands.count)};
      HWY_DYNAMIC_DISPATCH(convolve_bands)
      (s, weight, bias, bands, share, share_of(s.panels(), cut, cuts));
    }
  });
}

// The bands decide the order of these sums, and so follow only the sizes.
Tensor weight_grad(Backend& backend, const Sliding& s) {
  const std::int64_t weights = s.terms * s.y.columns;
  const std::int64_t work = s.y.rows * s.work_for_each_place();
  const Bands bands(s, weights > (1 << 16) ? 512 : 256);
  const int layers =
      layers_of_sums(std::min({bands.count, work >> 17, s.y.rows / (weights <= 4096 ? 64 : 1024)}));
  const Tensor sums = backend.empty({layers, s.terms, s.y.columns}, DType::f32);
  const int threads = parts_for(backend.threads(), work);
  const int cuts = cuts_for(threads, layers);
  const int across = std::gcd(cuts, static_cast<int>(std::min<std::int64_t>(s.panels(), 1 << 20)));
  for_each_range(threads, layers * cuts, work / layers / cuts + 1, [&](Range range) {
    for (auto n = static_cast<int>(range.begin); n < range.end; ++n) {
      const Matrix<float> own = matrix_of<float>(sums, n / cuts);
      const Range share = share_of(bands.count, n / cuts, layers);
      const Range terms = aligned_share(s.terms, 24, n % cuts / across, cuts / across);
      if (terms.size() > 0) {
        HWY_DYNAMIC_DISPATCH(sum_bands)
        (s, own, bands, share, share_of(s.panels(), n % across, across), terms);
      }
    }
  });
  return add_layers(backend, sums);
}

}  // namespace direct
}  // namespace spool::detail::cpu
#endif
