// Unfold and fold as one strided copy for each tap of the kernel.

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// Calls `visit(pixels, entries)` for each tap, with the pixels that it reads from `image` and
/// their entries in `columns`. Places where the tap falls on the padding are left out.
template <class Visit>
void for_each_tap(const Tensor& image, const KernelWindow& window, const Tensor& columns,
                  Visit visit) {
  for (std::int64_t tap = 0; tap < window.kernel.height * window.kernel.width; ++tap) {
    const Size2d position = {tap / window.kernel.width, tap % window.kernel.width};
    Tensor pixels = image;
    Tensor entries = view::select(view::select(columns, 5, position.width), 4, position.height);
    for (const int axis : {0, 1}) {
      const std::int64_t stride = window.stride[axis];
      const std::int64_t shift = position[axis] * window.dilation[axis] - window.padding[axis];
      const auto places_below = [&](std::int64_t pixel) {
        return std::clamp<std::int64_t>((pixel - shift + stride - 1) / stride, 0,
                                        columns.size(2 + axis));
      };
      const std::int64_t first = places_below(0);
      const std::int64_t count = places_below(image.size(2 + axis)) - first;
      pixels = view::slice(pixels, 2 + axis, first * stride + shift, count, stride);
      entries = view::slice(entries, 2 + axis, first, count);
    }
    visit(pixels, entries);
  }
}

}  // namespace

void Backend::unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
                     const Tensor& columns) {
  if (window.padding != 0) copy(*this, fill, columns);
  for_each_tap(image, window, columns,
               [&](const Tensor& pixels, const Tensor& entries) { copy(*this, pixels, entries); });
}

void Backend::fold(const Tensor& columns, const KernelWindow& window, Destination image) {
  const Tensor& target = image.tensor();
  if (const DType wide = compute_dtype(target.dtype()); target.dtype() != wide) {
    const Tensor sums = empty(target.shape(), channels_last(target.shape()), wide);
    Backend::fold(columns, window, sums);
    return copy(*this, sums, image);
  }
  if (image.request() == Request::write) copy(*this, 0, image);
  for_each_tap(target, window, columns, [&](const Tensor& pixels, const Tensor& entries) {
    copy(*this, entries, {pixels, Request::add});
  });
}

}  // namespace spool
