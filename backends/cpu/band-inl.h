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
class Windows {
 public:
  Windows(const Sliding& s, const Bands& bands)
      : s_(s),
        bands_(bands),
        is_in_place_(s.is_unpadded()),
        pitch_(is_in_place_ ? s.x.row_stride : s.band_pitch()),
        line_pitch_(pitch_ * (is_in_place_ ? s.size.width : s.reach(1, bands.columns))),
        image_lines_(is_in_place_ ? s.size.height : s.reach(0, s.result_size.height)),
        terms(s.terms) {
    const auto [kernel, stride, padding, dilation] = s.window;
    const std::int64_t taps = kernel.height * kernel.width;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t own = s.is_reversed ? taps - 1 - tap : tap;
      const std::int64_t offset = own / kernel.width * dilation.height * line_pitch_ +
                                  own % kernel.width * dilation.width * pitch_;
      for (std::int64_t c = 0; c < s.channels; ++c) {
        terms[s.has_taps_outside ? tap * s.channels + c : c * taps + tap] = offset + c;
      }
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
  /// `line` counts through the padded images, and `columns` from the first pixel that is not
  /// padding.
  void copy_line(std::int64_t line, Range columns, float* target) const {
    const std::int64_t down = line % image_lines_ - s_.window.padding.height;
    const std::int64_t first = std::max<std::int64_t>(columns.begin, 0);
    const std::int64_t end = std::min(columns.end, s_.size.width);
    const auto clear = [&](std::int64_t from, std::int64_t to) {
      std::fill(target + from * pitch_, target + to * pitch_, 0.0F);
    };
    if (down < 0 || down >= s_.size.height || first >= end) return clear(0, columns.size());
    const std::int64_t margin = first - columns.begin;
    clear(0, margin);
    clear(end - columns.begin, columns.size());

    const std::int64_t pixel = (line / image_lines_ * s_.size.height + down) * s_.size.width;
    const Matrix<const float> from = s_.x.rows_of({pixel + first, pixel + end});
    const Matrix<float> to = {target + margin * pitch_, from.rows, from.columns, pitch_, 1};
    if (to.row_stride != from.columns) return put_matrix(from, to, false);
    std::copy_n(from.data, from.rows * from.columns, to.data);
  }

  const Sliding& s_;
  const Bands& bands_;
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
