// A band is a few rows of places. The pixels under it are copied, with their padding, to where they
// stay in the cache. There, any term of any window lies at the sum of two offsets: one for the
// place and one for the term.

#if defined(SPOOL_CPU_BAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_BAND_INL_H
#undef SPOOL_CPU_BAND_INL_H
#else
#define SPOOL_CPU_BAND_INL_H
#endif

#include <vector>

#include "spool/backends/cpu/copy-inl.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/sliding.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The windows of one band after another, on one thread.
///
/// With narrow groups, a pixel is copied once for each channel of a group, and in copy c each
/// output finds channel c of its own group at its own position.
class Windows {
 public:
  Windows(const Sliding& s, const Bands& bands)
      : s_(s),
        bands_(bands),
        is_widened_(s.has_narrow_groups() && !s.is_depthwise()),
        is_in_place_(s.is_unpadded() && !is_widened_),
        pitch_(is_in_place_ ? s.x.row_stride : s.band_pitch()),
        line_pitch_(pitch_ * (is_in_place_ ? s.size.width : s.reach(1, bands.columns))),
        image_lines_(is_in_place_ ? s.size.height : s.reach(0, s.result_size.height)),
        terms(s.terms) {
    const auto [kernel, stride, padding, dilation] = s.window;
    const std::int64_t taps = kernel.height * kernel.width;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t own = tap_at(tap);
      const std::int64_t offset = own / kernel.width * dilation.height * line_pitch_ +
                                  own % kernel.width * dilation.width * pitch_;
      for (std::int64_t c = 0; c < s.channels; ++c) {
        terms[s.has_taps_outside ? tap * s.channels + c : c * taps + tap] =
            offset + c * (is_widened_ ? s.y.columns : 1);
      }
    }
  }

  /// Of a band's places that lie a multiple of the spread apart: their numbers in the band, and
  /// those of the terms that do not fall between pixels.
  struct Phase {
    std::vector<std::int64_t> places;
    std::vector<std::int64_t> terms;
  };
  void find_phase(std::int64_t band, Size2d phase, Phase& found) const {
    const auto [rows, columns] = bands_[band];
    const auto [kernel, stride, padding, dilation] = s_.window;
    found.places.clear();
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      if (row % s_.result_size.height % s_.spread.height != phase.height) continue;
      for (std::int64_t j = phase.width; j < columns.size(); j += s_.spread.width)
        found.places.push_back((row - rows.begin) * columns.size() + j);
    }
    found.terms.clear();
    const std::int64_t taps = kernel.height * kernel.width;
    for (std::int64_t term = 0; term < s_.terms; ++term) {
      const std::int64_t tap = tap_at(s_.has_taps_outside ? term / s_.channels : term % taps);
      const std::int64_t down =
          phase.height + tap / kernel.width * dilation.height - padding.height;
      const std::int64_t across =
          columns.begin + phase.width + tap % kernel.width * dilation.width - padding.width;
      if (down % s_.spread.height == 0 && across % s_.spread.width == 0)
        found.terms.push_back(term);
    }
  }

  /// Returns the band's places.
  Range enter(std::int64_t band) {
    const auto [kernel, stride, padding, dilation] = s_.window;
    const auto [rows, columns] = bands_[band];
    const auto top_of = [&](std::int64_t row) {
      return row / s_.result_size.height * image_lines_ +
             row % s_.result_size.height * s_.window.stride.height;
    };
    const std::int64_t top = top_of(rows.begin);
    places.resize(rows.size() * columns.size());
    for (std::int64_t row = rows.begin, *place = places.data(); row < rows.end; ++row) {
      const std::int64_t start = (top_of(row) - top) * line_pitch_;
      for (std::int64_t j = 0; j < columns.size(); ++j)
        *place++ = start + j * stride.width * pitch_;
    }
    const std::int64_t first = rows.begin * s_.result_size.width + columns.begin;
    const Range own_places = {first, first + std::ssize(places)};
    if (is_in_place_) {
      data = s_.x.data + top * line_pitch_ + columns.begin * stride.width * pitch_;
      return own_places;
    }

    const std::int64_t lines = top_of(rows.end - 1) - top + s_.reach(0, 1);
    thread_local KernelMemory memory;
    float* const copy = memory.hold<float>(lines * line_pitch_);
    is_copied_.assign(lines, 0);
    const std::int64_t left = columns.begin * stride.width - padding.width;
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const std::int64_t first_line = top_of(row) - top;
      for (std::int64_t i = 0; i < kernel.height; ++i) {
        const std::int64_t line = first_line + i * dilation.height;
        if (std::exchange(is_copied_[line], 1) != 0) continue;
        copy_line(top + line, {left, left + s_.reach(1, columns.size())},
                  copy + line * line_pitch_);
      }
    }
    data = copy;
    return own_places;
  }

 private:
  /// The place in the window of the weights' tap `tap`.
  std::int64_t tap_at(std::int64_t tap) const {
    return s_.is_reversed ? s_.terms / s_.channels - 1 - tap : tap;
  }

  /// `line` counts through the padded images, and `columns` from the first pixel that is not
  /// padding.
  void copy_line(std::int64_t line, Range columns, float* target) const {
    const Size2d spread = s_.spread;
    const std::int64_t down = line % image_lines_ - s_.window.padding.height;
    const std::int64_t first = divide_up(std::max<std::int64_t>(columns.begin, 0), spread.width);
    const std::int64_t end =
        std::min(divide_up(std::max<std::int64_t>(columns.end, 0), spread.width), s_.size.width);
    const auto clear = [&](std::int64_t from, std::int64_t to) {
      std::fill(target + from * pitch_, target + to * pitch_, 0.0F);
    };
    if (down % spread.height != 0) return;  // nothing reads between the pixels
    if (down < 0 || down / spread.height >= s_.size.height || first >= end)
      return clear(0, columns.size());
    const std::int64_t margin = first * spread.width - columns.begin;
    clear(0, margin);
    clear(margin + (end - first - 1) * spread.width + 1, columns.size());

    const std::int64_t pixel =
        (line / image_lines_ * s_.size.height + down / spread.height) * s_.size.width;
    const Matrix<const float> from = s_.x.rows_of({pixel + first, pixel + end});
    const Matrix<float> to = {target + margin * pitch_, from.rows, from.columns,
                              spread.width * pitch_, 1};
    if (is_widened_) return widen(from, to);
    if (to.row_stride != from.columns) return put_matrix(from, to, false);
    std::copy_n(from.data, from.rows * from.columns, to.data);
  }

  void widen(const Matrix<const float> from, const Matrix<float> to) const {
    const Full<float> d;
    const std::int64_t outputs = s_.y.columns;
    const bool stays_in_vector =
        s_.channels == s_.outputs && lanes_of(d) % s_.outputs == 0 && outputs % lanes_of(d) == 0;
    for (std::int64_t c = 0; c < s_.channels; ++c) {
      if (!stays_in_vector) {
        for (std::int64_t n = 0; n < s_.outputs; ++n) {
          put_matrix<float>(
              {from.at(0, c), from.rows, s_.groups, from.row_stride, s_.channels},
              {to.at(0, c * outputs + n), to.rows, s_.groups, to.row_stride, s_.outputs}, false);
        }
        continue;
      }
      std::array<std::int32_t, 16> sources{};
      for (std::int64_t lane = 0; lane < lanes_of(d); ++lane)
        sources.at(lane) = static_cast<std::int32_t>(lane / s_.outputs * s_.outputs + c);
      const auto table = hn::SetTableIndices(d, sources.data());
      for (std::int64_t i = 0; i < from.rows; ++i) {
        for (std::int64_t j = 0; j < outputs; j += lanes_of(d)) {
          hn::StoreU(hn::TableLookupLanes(hn::LoadU(d, from.data + i * from.row_stride + j), table),
                     d, to.data + i * to.row_stride + c * outputs + j);
        }
      }
    }
  }

  const Sliding& s_;
  const Bands& bands_;
  bool is_widened_;
  bool is_in_place_;
  std::int64_t pitch_;  // from pixel to pixel
  std::int64_t line_pitch_;
  std::int64_t image_lines_;
  std::vector<std::uint8_t> is_copied_;

 public:
  const float* data = nullptr;
  std::vector<std::int64_t> terms;   // the offsets of the first group's
  std::vector<std::int64_t> places;  // the offsets of the band's
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
