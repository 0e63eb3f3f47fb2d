// Convolution in f32 and channels-last. The windows of a block of places are copied into the rows
// of a matrix that stays in cache, and the rest is a product with the weights. Where each channel
// is a group of its own, vectors run along the channels instead.

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/room.h"
#include "spool/backends/cpu/sliding.h"
#include "spool/core/tensor/view.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/convolution.cpp"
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

/// Calls `visit(place, tap, pixel, count)` for the taps of `places` that fall on `lines`, which are
/// rows of pixels counted through the batch: `count` taps fall on as many neighbouring pixels. It
/// is 1 unless `joins`. Before that, `clipped(place)` is called if some taps fall on the padding.
template <class Clipped, class Visit>
HWY_INLINE void for_each_tap(const Sliding& s, Range places, Range lines, bool joins,
                             const Clipped& clipped, const Visit& visit) {
  const auto [kernel, stride, padding, dilation] = s.window;
  const Size2d size = s.size;
  const std::int64_t width = s.result_size.width;
  for (std::int64_t row = places.begin / width; row * width < places.end; ++row) {
    const std::int64_t top = row % s.result_size.height * stride.height - padding.height;
    const std::int64_t top_line = row / s.result_size.height * size.height + top;
    const Range down = taps_within(top, size.height, kernel.height, dilation.height);
    const std::int64_t end = std::min(places.end, (row + 1) * width);
    for (std::int64_t place = std::max(places.begin, row * width); place < end; ++place) {
      const std::int64_t left = (place - row * width) * stride.width - padding.width;
      const Range across = taps_within(left, size.width, kernel.width, dilation.width);
      if (down.size() < kernel.height || across.size() < kernel.width) clipped(place);
      const std::int64_t count = joins && dilation.width == 1 ? across.size() : 1;
      for (std::int64_t i = down.begin; i < down.end; ++i) {
        const std::int64_t line = top_line + i * dilation.height;
        if (line < lines.begin || line >= lines.end) continue;
        for (std::int64_t j = across.begin; j < across.end; j += count)
          visit(place, i * kernel.width + j, line * size.width + left + j * dilation.width, count);
      }
    }
  }
}

constexpr Range all_lines = {0, std::numeric_limits<std::int64_t>::max()};

Matrix<float> room_for_windows(const Sliding& s, Range places) {
  thread_local Room memory;
  return {memory.hold<float>(places.size() * s.terms), places.size(), s.terms, s.terms, 1};
}

/// [places, terms], with a window's terms in the order row, column, channel.
Matrix<const float> windows_of(const Sliding& s, Range places, std::int64_t group) {
  const Matrix<float> x = s.x.columns_of(s.channels_of(group));
  if (s.is_pointwise()) return x.rows_of(places);
  const Matrix<float> windows = room_for_windows(s, places);
  for_each_tap(
      s, places, all_lines, s.groups == 1,
      [&](std::int64_t place) { std::fill_n(windows.at(place - places.begin, 0), s.terms, 0.0F); },
      [&](std::int64_t place, std::int64_t tap, std::int64_t pixel, std::int64_t count) HWY_ATTR {
        copy_row(x.at(pixel, 0), count * x.columns,
                 windows.at(place - places.begin, tap * x.columns));
      });
  return windows;
}

/// For a depthwise convolution: `rows(place, tap, pixel)` gives two factors, and where their
/// product is added.
template <class Rows>
HWY_INLINE void multiply_taps(const Sliding& s, Range places, Range lines, const Rows& rows) {
  const std::int64_t count = s.groups;
  for_each_tap(
      s, places, lines, false, [](std::int64_t) {},
      [&](std::int64_t place, std::int64_t tap, std::int64_t pixel, std::int64_t) HWY_ATTR {
        const std::array<float*, 3> row = rows(place, tap, pixel);
        for_lanes<float>(count, [&](auto d, std::int64_t c) HWY_ATTR {
          hn::StoreU(hn::MulAdd(hn::LoadU(d, row[0] + c), hn::LoadU(d, row[1] + c),
                                hn::LoadU(d, row[2] + c)),
                     d, row[2] + c);
        });
      });
}

template <class Body>
HWY_INLINE void for_each_block(const Sliding& s, Range places, const Body& body) {
  const std::int64_t block =
      round_up(divide_up(places.size(), divide_up(places.size(), s.block())), 6);
  for (std::int64_t first = places.begin; first < places.end; first += block)
    body(Range{first, std::min(first + block, places.end)});
}

// In all three passes, `weight` is [terms, all outputs].

void convolve_places(const Sliding& s, const Matrix<float>& weight, const float* bias,
                     Range share) {
  for_each_block(s, share, [&](Range places) HWY_ATTR {
    const Matrix<float> y = s.y.rows_of(places);
    if (bias != nullptr) put_matrix<float>({bias, y.rows, y.columns, 0, 1}, y, false);
    if (s.is_depthwise()) {
      if (bias == nullptr) std::fill_n(y.data, y.rows * y.columns, 0.0F);
      return multiply_taps(
          s, places, all_lines, [&](std::int64_t place, std::int64_t tap, std::int64_t pixel) {
            return std::array{s.x.at(pixel, 0), weight.at(tap, 0), s.y.at(place, 0)};
          });
    }
    for (std::int64_t group = 0; group < s.groups; ++group) {
      multiply_alone({windows_of(s, places, group), weight.columns_of(s.outputs_of(group)),
                      y.columns_of(s.outputs_of(group)), bias != nullptr});
    }
  });
}

void add_weight_grad(const Sliding& s, const Matrix<float>& dweight, Range share) {
  if (s.is_depthwise()) {
    return multiply_taps(
        s, share, all_lines, [&](std::int64_t place, std::int64_t tap, std::int64_t pixel) {
          return std::array{s.x.at(pixel, 0), s.y.at(place, 0), dweight.at(tap, 0)};
        });
  }
  for_each_block(s, share, [&](Range places) HWY_ATTR {
    for (std::int64_t group = 0; group < s.groups; ++group) {
      multiply_alone({windows_of(s, places, group).transposed(),
                      s.y.part(places, s.outputs_of(group)),
                      dweight.columns_of(s.outputs_of(group)), true});
    }
  });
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

/// Windows overlap, so threads share out the pixels, and some places are computed twice.
void fill_input_grad(const Sliding& s, const Matrix<float>& weight, Range lines, bool adds) {
  const Range share = places_over(s, lines);
  // Pixels are zeroed just before the first block that reaches them, and so are in cache for it.
  std::int64_t zeroed = adds ? lines.end : lines.begin;
  const auto zero_up_to = [&](std::int64_t line) {
    const std::int64_t end = std::clamp(line, zeroed, lines.end);
    std::fill(s.x.at(zeroed * s.size.width, 0), s.x.at(end * s.size.width, 0), 0.0F);
    zeroed = end;
  };
  if (share.size() <= 0) return zero_up_to(lines.end);
  for_each_block(s, share, [&](Range places) HWY_ATTR {
    zero_up_to(divide_up(places.end, s.result_size.height * s.result_size.width) * s.size.height);
    if (s.is_depthwise()) {
      return multiply_taps(
          s, places, lines, [&](std::int64_t place, std::int64_t tap, std::int64_t pixel) {
            return std::array{s.y.at(place, 0), weight.at(tap, 0), s.x.at(pixel, 0)};
          });
    }
    for (std::int64_t group = 0; group < s.groups; ++group) {
      const Matrix<float> dx = s.x.columns_of(s.channels_of(group));
      const Matrix<float> windows =
          s.is_pointwise() ? dx.rows_of(places) : room_for_windows(s, places);
      multiply_alone({s.y.part(places, s.outputs_of(group)),
                      weight.columns_of(s.outputs_of(group)).transposed(), windows,
                      s.is_pointwise()});
      if (s.is_pointwise()) continue;
      for_each_tap(
          s, places, lines, s.groups == 1, [](std::int64_t) {},
          [&](std::int64_t place, std::int64_t tap, std::int64_t pixel, std::int64_t count)
              HWY_ATTR {
                add_row(windows.at(place - places.begin, tap * dx.columns), count * dx.columns,
                        dx.at(pixel, 0));
              });
    }
  });
  zero_up_to(lines.end);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(convolve_places);
HWY_EXPORT(add_weight_grad);
HWY_EXPORT(fill_input_grad);

bool has_own_kernel(const Tensor& a, const Tensor& b, const Tensor& c) {
  return a.dtype() != DType::f64 && a.count() > 0 && b.count() > 0 && c.count() > 0;
}

Tensor staged_image(Backend& backend, const Tensor& x) {
  return staged_input(backend, x, channels_last(x.shape()), DType::f32);
}

Strides outputs_last(const Shape& weight) { return dense_strides(weight, {1, 2, 4, 3}); }

/// For a weight that lies as `outputs_last` says.
Matrix<float> by_terms(const Sliding& s, float* weight) {
  return {weight, s.terms, s.y.columns, s.y.columns, 1};
}

/// How threads share `items`, which are places or rows of pixels. Every share packs the weights, so
/// a thread's is cut further only into pieces that fill a block.
struct Shares {
  Shares(int threads, const Sliding& s, std::int64_t item_count) : items(item_count) {
    const std::int64_t work = s.y.rows * s.work_for_each_place();
    parts = static_cast<int>(std::min<std::int64_t>(parts_for(threads, work), items));
    const std::int64_t most = std::min(items, s.y.rows / s.block()) / parts;
    if (parts > 1)
      pieces = static_cast<int>(std::clamp<std::int64_t>(most, 1, pieces_for(work / parts)));
  }

  int count() const { return parts * pieces; }
  Range operator[](int n) const { return share_of(items, n, count()); }

  std::int64_t items;
  int parts;
  int pieces = 1;
};

}  // namespace

void CpuBackend::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const Convolution& convolution, const Tensor& y) {
  if (!has_own_kernel(x, weight, y)) return Backend::convolve(x, weight, bias, convolution, y);
  const Tensor image = staged_image(*this, x);
  const Tensor factors = staged_input(*this, weight, outputs_last(weight.shape()), DType::f32);
  const Tensor offsets = bias.defined() ? packed(*this, bias, DType::f32) : bias;
  const auto kernel = HWY_DYNAMIC_DISPATCH(convolve_places);
  with_overwritten_output(
      *this, y, channels_last(y.shape()), DType::f32, [&](const Tensor& result) {
        const Sliding s(convolution, image, result);
        const Shares shares(threads(), s, s.y.rows);
        for_each_piece(shares.parts, shares.pieces, [&](int n) {
          kernel(s, by_terms(s, data_of<float>(factors)),
                 bias.defined() ? data_of<const float>(offsets) : nullptr, shares[n]);
        });
      });
}

void CpuBackend::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                     const Convolution& convolution, Destination dx) {
  if (!has_own_kernel(dy, weight, dx.tensor()))
    return Backend::convolve_input_grad(dy, weight, convolution, dx);
  const Tensor gradient = staged_image(*this, dy);
  const auto kernel = HWY_DYNAMIC_DISPATCH(fill_input_grad);
  with_staged_output(
      *this, dx, channels_last(dx.tensor().shape()), DType::f32, [&](Destination result) {
        const Sliding s(convolution, result.tensor(), gradient);
        const Shape& shape = weight.shape();
        const Tensor factors =
            staged_input(*this, weight,
                         s.is_depthwise() ? outputs_last(shape) : channels_last(shape), DType::f32);
        Matrix<float> matrix = by_terms(s, data_of<float>(factors));
        if (!s.is_depthwise()) matrix = {matrix.data, matrix.rows, matrix.columns, 1, s.terms};
        const Shares shares(threads(), s, s.x.rows / s.size.width);
        for_each_piece(shares.parts, shares.pieces, [&](int n) {
          kernel(s, matrix, shares[n], result.request() == Request::add);
        });
      });
}

void CpuBackend::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                      const Convolution& convolution, Destination dweight) {
  if (!has_own_kernel(dy, x, dweight.tensor()))
    return Backend::convolve_weight_grad(dy, x, convolution, dweight);
  const Tensor image = staged_image(*this, x);
  const Tensor gradient = staged_image(*this, dy);
  const Sliding s(convolution, image, gradient);
  const Shape& shape = dweight.tensor().shape();
  // Each share has sums of its own, so large weights get no more shares than there are threads.
  Shares shares(threads(), s, s.y.rows);
  shares.pieces =
      static_cast<int>(std::clamp<std::int64_t>((1 << 17) / shape.count(), 1, shares.pieces));
  const Tensor sums = empty({shares.count(), shape.count()}, DType::f32);
  const auto sums_of = [&](int n) { return by_terms(s, data_of<float>(sums) + n * shape.count()); };
  const auto kernel = HWY_DYNAMIC_DISPATCH(add_weight_grad);
  for_each_piece(shares.parts, shares.pieces, [&](int n) {
    std::fill_n(sums_of(n).data, shape.count(), 0.0F);
    kernel(s, sums_of(n), shares[n]);
  });
  for_each_range(threads(), s.terms, 2 * s.y.columns * shares.count(), [&](Range terms) {
    for (int n = 1; n < shares.count(); ++n)
      add_matrix(sums_of(n).rows_of(terms), sums_of(0).rows_of(terms));
  });
  copy(*this, view::strided(sums, shape, outputs_last(shape)), dweight);
}

}  // namespace spool::detail::cpu
#endif
