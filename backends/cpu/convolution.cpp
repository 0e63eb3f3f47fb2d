// Convolution in f32 and channels-last. The windows of a block of places are copied into the rows
// of a matrix that stays in cache, and the rest is a product with the weights. Where each channel
// is a group of its own, vectors run along the channels instead.

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/backends/cpu/sliding.h"
#include "spool/backends/cpu/winograd.h"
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
/// counted through the batch. Before that, it calls `clipped(places)` if some of their taps fall on
/// padding.
template <class Clipped, class Visit>
HWY_INLINE void for_each_run(const Sliding& s, Range places, Range lines, const Clipped& clipped,
                             const Visit& visit) {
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
      if (down.size() < kernel.height || across.size() < kernel.width) clipped(alike);
      const std::int64_t taps = s.groups == 1 && dilation.width == 1 ? across.size() : 1;
      for (std::int64_t i = down.begin; i < down.end; ++i) {
        const std::int64_t line = top_line + i * dilation.height;
        if (line < lines.begin || line >= lines.end) continue;
        for (std::int64_t j = across.begin; j < across.end; j += taps)
          visit(Run{alike, i * kernel.width + j, taps,
                    line * size.width + left + j * dilation.width});
      }
      place = alike.end;
    }
  }
}

constexpr Range all_lines = {0, std::numeric_limits<std::int64_t>::max()};

Matrix<float> room_for_windows(const Sliding& s, Range places) {
  thread_local KernelMemory memory;
  return {memory.hold<float>(places.size() * s.terms), places.size(), s.terms, s.terms, 1};
}

/// [places, terms], with a window's terms in the order row, column, channel.
Matrix<const float> windows_of(const Sliding& s, Range places, std::int64_t group) {
  const Matrix<float> x = s.x.columns_of(s.channels_of(group));
  if (s.is_pointwise()) return x.rows_of(places);
  const Matrix<float> windows = room_for_windows(s, places);
  for_each_run(
      s, places, all_lines,
      [&](Range clipped) {
        std::fill_n(windows.at(clipped.begin - places.begin, 0), clipped.size() * s.terms, 0.0F);
      },
      [&](const Run& run) HWY_ATTR {
        put_rows<float>(run.pixels_in(x, s), run.terms_in(windows, places.begin, s), false);
      });
  return windows;
}

/// Adds to each of the `count` numbers of `target` the sum over n of a(n) times b(n), which are
/// rows as long.
template <class A, class B>
HWY_INLINE void add_row_products(std::int64_t terms, const A a, const B b, float* target,
                                 std::int64_t count) {
  const auto add = [=]<int Vectors>(std::integral_constant<int, Vectors>, auto d,
                                    std::int64_t c) HWY_ATTR {
    hn::Vec<decltype(d)> sums[Vectors];
    const auto load = [&](const float* row, int v)
                          HWY_ATTR { return hn::LoadU(d, row + c + v * lanes_of(d)); };
    unrolled<Vectors>([&](int v) HWY_ATTR { sums[v] = load(target, v); });
    for (std::int64_t n = 0; n < terms; ++n)
      unrolled<Vectors>(
          [&](int v) HWY_ATTR { sums[v] = hn::MulAdd(load(a(n), v), load(b(n), v), sums[v]); });
    unrolled<Vectors>([&](int v)
                          HWY_ATTR { hn::StoreU(sums[v], d, target + c + v * lanes_of(d)); });
  };
  const Full<float> full;
  std::int64_t c = 0;
  for (; c + 4 * lanes_of(full) <= count; c += 4 * lanes_of(full))
    add(std::integral_constant<int, 4>(), full, c);
  for_lanes<float>(count - c, [&](auto d, std::int64_t i)
                                  HWY_ATTR { add(std::integral_constant<int, 1>(), d, c + i); });
}

/// Adds a depthwise convolution to `places`, with all taps of a place summed in registers.
void add_depthwise(const Sliding& s, const Matrix<float>& weight, Range places) {
  std::vector<std::array<const float*, 2>> taps;  // the first place's pixel, and the weights
  taps.reserve(s.terms);
  Range alike = {0, 0};
  const auto finish = [&]() HWY_ATTR {
    for (std::int64_t i = 0; i < alike.size(); ++i) {
      const std::int64_t shift = i * s.window.stride.width * s.groups;
      add_row_products(
          std::ssize(taps),
          [shift, rows = taps.data()](std::int64_t n) { return rows[n][0] + shift; },
          [rows = taps.data()](std::int64_t n) { return rows[n][1]; }, s.y.at(alike.begin + i, 0),
          s.groups);
    }
    taps.clear();
  };
  for_each_run(
      s, places, all_lines, [](Range) {},
      [&](const Run& run) HWY_ATTR {
        if (run.places.begin != alike.begin) finish();
        alike = run.places;
        taps.push_back({s.x.at(run.pixel, 0), weight.at(run.tap, 0)});
      });
  finish();
}

/// The function that gives a row of `matrix`.
auto rows_in(const Matrix<float>& matrix) {
  return [matrix](std::int64_t n) { return matrix.at(n, 0); };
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
      return add_depthwise(s, weight, places);
    }
    for (std::int64_t group = 0; group < s.groups; ++group) {
      multiply_alone({windows_of(s, places, group), weight.columns_of(s.outputs_of(group)),
                      y.columns_of(s.outputs_of(group)), bias != nullptr});
    }
  });
}

void fill_weight_grad(const Sliding& s, const Matrix<float>& dweight, Range share) {
  if (s.is_depthwise()) {
    std::fill_n(dweight.data, dweight.rows * dweight.columns, 0.0F);
    return for_each_run(
        s, share, all_lines, [](Range) {},
        [&](const Run& run) HWY_ATTR {
          add_row_products(run.places.size(), rows_in(run.pixels_in(s.x, s)),
                           rows_in(s.y.rows_of(run.places)), dweight.at(run.tap, 0), s.groups);
        });
  }
  for_each_block(s, share, [&](Range places) HWY_ATTR {
    for (std::int64_t group = 0; group < s.groups; ++group) {
      multiply_alone({windows_of(s, places, group).transposed(),
                      s.y.part(places, s.outputs_of(group)),
                      dweight.columns_of(s.outputs_of(group)), places.begin > share.begin});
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
      return for_each_run(
          s, places, lines, [](Range) {},
          [&](const Run& run) HWY_ATTR {
            const Matrix<float> dx = run.pixels_in(s.x, s);
            for (std::int64_t n = 0; n < dx.rows; ++n) {
              add_row_products(1, rows_in(s.y.rows_of({run.places.begin + n, run.places.end})),
                               rows_in(weight.rows_of({run.tap, run.tap + 1})), dx.at(n, 0),
                               s.groups);
            }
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
      for_each_run(
          s, places, lines, [](Range) {},
          [&](const Run& run) HWY_ATTR {
            put_rows<float>(run.terms_in(windows, places.begin, s), run.pixels_in(dx, s), true);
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
HWY_EXPORT(fill_weight_grad);
HWY_EXPORT(fill_input_grad);

bool has_own_kernel(const Tensor& a, const Tensor& b, const Tensor& c) {
  return a.dtype() != DType::f64 && a.count() > 0 && b.count() > 0 && c.count() > 0;
}

Tensor staged_image(Backend& backend, const Tensor& x) {
  return staged_input(backend, x, channels_last(x.shape()), DType::f32);
}

/// How a pass lays out the weights: as [terms, all outputs] by rows, or by columns.
struct WeightLayout {
  enum class Use : std::uint8_t { as_they_are, transposed };

  /// Small weights lie as products want them. Large ones are packed there anyway, and by columns
  /// they are nearer to how they came.
  WeightLayout(const Sliding& s, const Shape& weight, Use use)
      : is_by_rows(s.is_depthwise() || (use == Use::as_they_are && !s.has_large_weights())),
        strides(is_by_rows ? dense_strides(weight, {1, 2, 4, 3}) : channels_last(weight)),
        terms(s.terms),
        outputs(weight[0]) {}

  Matrix<float> matrix(float* data) const {
    return {data, terms, outputs, is_by_rows ? outputs : 1, is_by_rows ? 1 : terms};
  }

  bool is_by_rows;
  Strides strides;
  std::int64_t terms;
  std::int64_t outputs;
};

/// Large weights for few places are shared out by outputs, so that a thread touches only its own.
bool shares_outputs(int threads, const Sliding& s) {
  return s.groups == 1 && s.has_large_weights() && s.y.rows < threads * s.block() &&
         s.outputs >= 64 * std::int64_t{threads};
}

/// Calls `body(part, outputs)` with the convolution that gives each thread's outputs.
template <class Body>
void for_each_share_of_outputs(int threads, const Sliding& s, const Body& body) {
  for_each_part(threads, threads, [&](int n) {
    const Range outputs = aligned_share(s.outputs, 16, n, threads);
    Sliding part = s;
    part.y = s.y.columns_of(outputs);
    part.outputs = outputs.size();
    body(part, outputs);
  });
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

void depthwise_input_grad(Backend& backend, const Sliding& back, const Tensor& weight) {
  const WeightLayout layout(back, weight.shape(), WeightLayout::Use::as_they_are);
  const Tensor staged = staged_input(backend, weight, layout.strides, DType::f32);
  Matrix<float> reversed = layout.matrix(data_of<float>(staged));
  reversed.data = reversed.at(reversed.rows - 1, 0);
  reversed.row_stride = -reversed.row_stride;
  const Shares shares(backend.threads(), back, back.y.rows);
  for_each_piece(shares.parts, shares.pieces, [&](int n) {
    HWY_DYNAMIC_DISPATCH(convolve_places)(back, reversed, nullptr, shares[n]);
  });
}

}  // namespace

void CpuBackend::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const ConvolutionOptions& convolution, const Tensor& y) {
  if (!has_own_kernel(x, weight, y)) return Backend::convolve(x, weight, bias, convolution, y);
  const DenormalScope denormals(Denormals::flush);
  const Tensor image = staged_image(*this, x);
  const Tensor staged_bias = bias.defined() ? packed(*this, bias, DType::f32) : bias;
  const float* offsets = bias.defined() ? data_of<const float>(staged_bias) : nullptr;
  const auto kernel = HWY_DYNAMIC_DISPATCH(convolve_places);
  with_overwritten_output(
      *this, y, channels_last(y.shape()), DType::f32, [&](const Tensor& result) {
        const Sliding s(convolution, image, result);
        if (winograd::suits(s)) return winograd::convolve(*this, s, weight, offsets);
        const WeightLayout layout(s, weight.shape(), WeightLayout::Use::as_they_are);
        const Tensor staged = staged_input(*this, weight, layout.strides, DType::f32);
        const Matrix<float> factors = layout.matrix(data_of<float>(staged));
        if (shares_outputs(threads(), s)) {
          return for_each_share_of_outputs(threads(), s, [&](const Sliding& part, Range outputs) {
            kernel(part, factors.columns_of(outputs),
                   offsets != nullptr ? offsets + outputs.begin : nullptr, {0, s.y.rows});
          });
        }
        const Shares shares(threads(), s, s.y.rows);
        for_each_piece(shares.parts, shares.pieces,
                       [&](int n) { kernel(s, factors, offsets, shares[n]); });
      });
}

void CpuBackend::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                     const ConvolutionOptions& convolution, Destination dx) {
  if (!has_own_kernel(dy, weight, dx.tensor()))
    return Backend::convolve_input_grad(dy, weight, convolution, dx);
  const DenormalScope denormals(Denormals::flush);
  const Tensor gradient = staged_image(*this, dy);
  const Strides strides = channels_last(dx.tensor().shape());
  const Sliding sizes(convolution, dx.tensor(), gradient);
  if (winograd::suits(sizes) || (sizes.is_depthwise() && sizes.window.stride == 1)) {
    return with_overwritten_output(*this, dx, strides, DType::f32, [&](const Tensor& result) {
      const Sliding s(convolution, result, gradient);
      s.is_depthwise() ? depthwise_input_grad(*this, s.backwards(), weight)
                       : winograd::input_grad(*this, s, weight);
    });
  }
  const auto kernel = HWY_DYNAMIC_DISPATCH(fill_input_grad);
  with_staged_output(*this, dx, strides, DType::f32, [&](Destination result) {
    const Sliding s(convolution, result.tensor(), gradient);
    const WeightLayout layout(s, weight.shape(), WeightLayout::Use::transposed);
    const Tensor staged = staged_input(*this, weight, layout.strides, DType::f32);
    const Shares shares(threads(), s, s.x.rows / s.size.width);
    for_each_piece(shares.parts, shares.pieces, [&](int n) {
      kernel(s, layout.matrix(data_of<float>(staged)), shares[n], result.request() == Request::add);
    });
  });
}

void CpuBackend::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                      const ConvolutionOptions& convolution, Destination dweight) {
  if (!has_own_kernel(dy, x, dweight.tensor()))
    return Backend::convolve_weight_grad(dy, x, convolution, dweight);
  const DenormalScope denormals(Denormals::flush);
  const Tensor image = staged_image(*this, x);
  const Tensor gradient = staged_image(*this, dy);
  const Sliding s(convolution, image, gradient);
  if (winograd::suits(s)) return winograd::weight_grad(*this, s, dweight);
  const Shape& shape = dweight.tensor().shape();
  const WeightLayout layout(s, shape, WeightLayout::Use::as_they_are);
  const auto kernel = HWY_DYNAMIC_DISPATCH(fill_weight_grad);
  if (shares_outputs(threads(), s)) {
    return with_overwritten_output(
        *this, dweight, layout.strides, DType::f32, [&](const Tensor& sums) {
          for_each_share_of_outputs(threads(), s, [&](const Sliding& part, Range outputs) {
            kernel(part, layout.matrix(data_of<float>(sums)).columns_of(outputs), {0, s.y.rows});
          });
        });
  }
  // Each share has sums of its own, so large weights get no more shares than there are threads.
  Shares shares(threads(), s, s.y.rows);
  shares.pieces =
      static_cast<int>(std::clamp<std::int64_t>((1 << 17) / shape.count(), 1, shares.pieces));
  const Tensor sums = empty({shares.count(), 1, shape.count()}, DType::f32);
  const auto sums_of = [&](int n) { return matrix_of<float>(sums, n); };
  for_each_piece(shares.parts, shares.pieces,
                 [&](int n) { kernel(s, layout.matrix(sums_of(n).data), shares[n]); });
  for_each_range(threads(), shape.count(), 2 * std::int64_t{shares.count()}, [&](Range part) {
    for (int n = 1; n < shares.count(); ++n)
      add_matrix(sums_of(n).columns_of(part), sums_of(0).columns_of(part));
  });
  copy(*this, view::strided(sums, shape, layout.strides), dweight);
}

}  // namespace spool::detail::cpu
#endif
