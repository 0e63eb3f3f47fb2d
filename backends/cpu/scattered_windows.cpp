#include "spool/backends/cpu/scattered_windows.h"

#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/scattered_windows.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The taps that fall on 0 .. `size`, of a kernel whose first falls on `start`.
HWY_INLINE Range taps_within(std::int64_t start, std::int64_t size, std::int64_t kernel,
                             std::int64_t dilation) {
  const auto before = [&](std::int64_t edge) {
    const std::int64_t distance = std::max<std::int64_t>(edge - start, 0);
    return std::min(dilation == 1 ? distance : divide_up(distance, dilation), kernel);
  };
  return {before(0), before(size)};
}

/// Neighbouring places of one row, and neighbouring taps that fall on the image for all of them.
struct Run {
  Range places;
  std::int64_t tap;  // the first
  std::int64_t taps;
  std::int64_t pixel;  // under the first tap of the first place

  /// Those taps' pixels of `x`, as a row for each place.
  Matrix<float> pixels_in(const Matrix<float>& x, const Sliding& s) const {
    return {x.at(pixel, 0), places.size(), taps * x.columns, s.window.stride.width * x.row_stride,
            1};
  }
  /// The same numbers in a matrix of windows, whose first is that of place `first`.
  Matrix<float> terms_in(const Matrix<float>& windows, std::int64_t first, const Sliding& s) const {
    return windows.part({places.begin - first, places.end - first},
                        {tap * s.channels, (tap + taps) * s.channels});
  }
};

/// Calls `visit(run)` for the taps of `places` that fall on `lines`, which are rows of pixels
/// counted through the batch. Each pixel is met in the order of the places, wherever those begin.
template <class Visit>
HWY_INLINE void for_each_run(const Sliding& s, Range places, Range lines, const Visit& visit) {
  const auto [kernel, stride, padding, dilation] = s.window;
  const Size2d size = s.size;
  const std::int64_t width = s.result_size.width;
  // How many places of a row end within the image.
  const std::int64_t inside =
      KernelWindow{kernel, stride, 0, dilation}.places(1, size.width + padding.width);
  for (std::int64_t row = places.begin / width; row * width < places.end; ++row) {
    const std::int64_t top = row % s.result_size.height * stride.height - padding.height;
    const std::int64_t top_line = row / s.result_size.height * size.height + top;
    const Range down = taps_within(top, size.height, kernel.height, dilation.height);
    const std::int64_t end = std::min(places.end, (row + 1) * width);
    for (std::int64_t place = std::max(places.begin, row * width); place < end;) {
      const std::int64_t left = (place - row * width) * stride.width - padding.width;
      const Range across = taps_within(left, size.width, kernel.width, dilation.width);
      const Range alike = {
          place, across.size() < kernel.width ? place + 1 : std::min(end, row * width + inside)};
      const std::int64_t taps =
          s.groups == 1 && dilation.width == 1 ? std::max<std::int64_t>(across.size(), 1) : 1;
      for (std::int64_t i = down.begin; i < down.end; ++i) {
        const std::int64_t line = top_line + i * dilation.height;
        if (line < lines.begin || line >= lines.end) continue;
        for (std::int64_t j = across.end - taps; j >= across.begin; j -= taps)
          visit(Run{alike, i * kernel.width + j, taps,
                    line * size.width + left + j * dilation.width});
      }
      place = alike.end;
    }
  }
}

/// The places whose windows may touch `lines`.
Range places_over(const Sliding& s, Range lines) {
  const auto [kernel, stride, padding, dilation] = s.window;
  // The first row of places whose top is at most `reach` above the line.
  const auto first_row = [&](std::int64_t line, std::int64_t reach) {
    const std::int64_t top =
        std::max<std::int64_t>(line % s.size.height + padding.height - reach, 0);
    return line / s.size.height * s.result_size.height +
           std::min(divide_up(top, stride.height), s.result_size.height);
  };
  return {first_row(lines.begin, (kernel.height - 1) * dilation.height) * s.result_size.width,
          first_row(lines.end - 1, -1) * s.result_size.width};
}

/// How many places go together: enough that the weights are worth packing for them.
std::int64_t block_of(const Sliding& s) {
  if (s.terms * s.outputs > (1 << 16)) return std::clamp<std::int64_t>((4 << 20) / s.terms, 6, 384);
  return std::clamp<std::int64_t>(1024 / s.terms, 2, 16) * 48;
}

/// The rows of `target` may overlap, and each number then gets its terms in the order of the rows.
HWY_INLINE void add_rows(const Matrix<const float> source, const Matrix<float> target) {
  if (target.columns >= 8 || target.row_stride >= target.columns)
    return put_rows(source, target, true);
  // A short vector would wait for the store of the one that it overlaps.
  for (std::int64_t j = target.columns - 1; j >= 0; --j) {
    const float* from = source.data + j;
    float* to = target.data + j;
    for (std::int64_t i = target.rows; i > 0;
         --i, from += source.row_stride, to += target.row_stride)
      *to += *from;
  }
}

void fill_lines(const Sliding& s, const Matrix<const float>& weight, Range lines, bool adds) {
  const Range share = places_over(s, lines);
  // Pixels are zeroed just before the first block that reaches them, and so are in cache for it.
  std::int64_t zeroed = adds ? lines.end : lines.begin;
  const auto zero_up_to = [&](std::int64_t line) {
    const std::int64_t end = std::clamp(line, zeroed, lines.end);
    std::fill(s.x.at(zeroed * s.size.width, 0), s.x.at(end * s.size.width, 0), 0.0F);
    zeroed = end;
  };
  const std::int64_t block = even_piece(share.size(), block_of(s), 6);
  for (std::int64_t first = share.begin; first < share.end; first += block) {
    const Range places = {first, std::min(first + block, share.end)};
    zero_up_to(divide_up(places.end, s.result_size.height * s.result_size.width) * s.size.height);
    thread_local KernelMemory memory;
    const Matrix<float> windows = {memory.hold<float>(places.size() * s.terms), places.size(),
                                   s.terms, s.terms, 1};
    for (std::int64_t group = 0; group < s.groups; ++group) {
      const Matrix<float> dx = s.x.columns_of(s.channels_of(group));
      multiply_alone({s.y.part(places, s.outputs_of(group)),
                      weight.columns_of(s.outputs_of(group)).transposed(), windows, false,
                      long_chain(s.outputs)});
      for_each_run(s, places, lines, [&](const Run& run) HWY_ATTR {
        add_rows(run.terms_in(windows, places.begin, s), run.pixels_in(dx, s));
      });
    }
  }
  zero_up_to(lines.end);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(fill_lines);

// Windows overlap, so threads share out the pixels, and some places are computed twice.
void scatter_windows(Backend& backend, const Sliding& s, const Matrix<const float>& weight,
                     Request request) {
  const std::int64_t lines = s.x.rows / s.size.width;
  const std::int64_t work = s.y.rows * s.work_for_each_place();
  const auto parts =
      static_cast<int>(std::min<std::int64_t>(parts_for(backend.threads(), work), lines));
  // Every piece packs the weights, and shares a window's height with the next, so it must be large.
  const auto pieces = static_cast<int>(
      std::clamp<std::int64_t>(std::min(lines / (4 * s.reach(0, 1)), s.y.rows / 768) / parts, 1,
                               parts == 1 ? 1 : pieces_for(work / parts)));
  for_each_piece(parts, pieces, [&](int n) {
    HWY_DYNAMIC_DISPATCH(fill_lines)
    (s, weight, share_of(lines, n, std::int64_t{parts} * pieces), request == Request::add);
  });
}

}  // namespace spool::detail::cpu
#endif
