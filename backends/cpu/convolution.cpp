// Chooses a method for each convolution, and brings its tensors into the form that that wants: f32,
// and images with their channels last.

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/direct.h"
#include "spool/backends/cpu/narrow_groups.h"
#include "spool/backends/cpu/scattered_windows.h"
#include "spool/backends/cpu/winograd.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cpu {
namespace {

bool has_own_kernel(const ConvolutionOptions& convolution, const Tensor& x, const Tensor& weight,
                    const Tensor& y) {
  return y.dtype() != DType::f64 && x.count() > 0 && weight.count() > 0 && y.count() > 0 &&
         direct::suits(Sliding(convolution, x, y));
}

Tensor staged_image(Backend& backend, const Tensor& x) {
  return staged_input(backend, x, channels_last(x.shape()), DType::f32);
}

/// A staged image as [pixels, channels].
Tensor as_pixels(const Tensor& x) {
  return view::strided(x, {x.count() / x.size(1), x.size(1)}, {x.size(1), 1});
}

/// The weights of a pointwise convolution as [outputs, channels].
Tensor as_matrix(const Tensor& weight) {
  return view::strided(weight, weight.shape().before(2), weight.strides().before(2));
}

/// The strides of weights that lie as [terms, all outputs], with the terms in the order of `s`.
Strides by_rows(const Sliding& s, const Shape& weight) {
  return dense_strides(weight, s.has_taps_outside ? Strides{1, 2, 4, 3} : Strides{1, 4, 3, 2});
}

/// Terms follow the order of the weights, which then need not be shuffled.
bool has_taps_outside(const Tensor& weight) { return weight.strides()[1] < weight.strides()[3]; }

/// Tiles of one vector are faster on terms that lie side by side in the image, as channels do. With
/// enough places, that repays shuffling the weights.
bool repays_shuffling(const Sliding& s) {
  return !s.has_narrow_groups() && s.channels >= 8 && s.outputs <= 16 && s.y.rows >= 1024;
}

/// The gradient by the image as a convolution of `s.y`, with the roles of the channels swapped.
void convolve_backwards(Backend& backend, const Sliding& s, const Tensor& weight) {
  Sliding back = s.backwards();
  back.has_taps_outside = repays_shuffling(back);
  const Shape& shape = weight.shape();
  const Strides& steps = weight.strides();
  const Tensor by_outputs =
      view::strided(weight, {s.outputs, shape[2], shape[3], s.groups, s.channels},
                    {steps[0], steps[2], steps[3], s.outputs * steps[0], steps[1]});
  const Tensor swapped = packed(
      backend, back.has_taps_outside ? view::permute(by_outputs, {1, 2, 0, 3, 4}) : by_outputs,
      DType::f32);
  if (back.has_narrow_groups())
    return narrow_groups::convolve(backend, back, data_of<float>(swapped), nullptr);
  direct::convolve(backend, back,
                   {data_of<float>(swapped), back.terms, back.y.columns, back.y.columns, 1},
                   nullptr);
}

/// Going backwards takes every tap for every pixel, which is in vain where few places lie over
/// them.
bool has_places_all_over(const Sliding& s) {
  return s.x.rows <= 2 * s.window.stride.height * s.window.stride.width * s.y.rows;
}

/// Whether the outputs would leave so many lanes of a vector empty that it is better to go through
/// the convolution backwards, with vectors along the channels.
bool has_few_outputs(const Sliding& s, std::int64_t most) {
  const Sliding back = s.backwards();
  return s.window.stride == 1 && s.groups == 1 && s.outputs <= most && s.channels >= 32 &&
         !s.is_pointwise() && has_places_all_over(s) && direct::suits(back) &&
         std::min(back.window.padding.height, back.window.padding.width) >= 0;
}

/// Each pixel adds its share to the results whose windows it lies in.
void convolve_by_scattering(Backend& backend, const Sliding& s, const Tensor& weight,
                            const float* bias) {
  const Shape& shape = weight.shape();
  const Strides& steps = weight.strides();
  const Tensor reversed =
      packed(backend,
             view::strided(weight, {shape[1], shape[2], shape[3], shape[0]},
                           {steps[1], -steps[2], -steps[3], steps[0]},
                           (shape[2] - 1) * steps[2] + (shape[3] - 1) * steps[3]),
             DType::f32);
  // This is the gradient by the image of a convolution from y to x, with the taps reversed.
  const Sliding back = s.backwards();
  if (bias != nullptr) copy_matrix({bias, s.y.rows, s.y.columns, 0, 1}, s.y);
  scatter_windows(backend, back,
                  {data_of<float>(reversed), back.terms, back.outputs, 1, back.terms},
                  bias != nullptr ? Request::add : Request::write);
}

}  // namespace

void CpuBackend::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const ConvolutionOptions& convolution, const Tensor& y) {
  if (!has_own_kernel(convolution, x, weight, y))
    return Backend::convolve(x, weight, bias, convolution, y);
  const DenormalScope denormals(Denormals::flush);
  const Tensor image = staged_image(*this, x);
  const Tensor staged_bias = bias.defined() ? packed(*this, bias, DType::f32) : bias;
  const float* offsets = bias.defined() ? data_of<const float>(staged_bias) : nullptr;
  with_overwritten_output(
      *this, y, channels_last(y.shape()), DType::f32, [&](const Tensor& result) {
        Sliding s(convolution, image, result);
        if (winograd::suits(s)) return winograd::convolve(*this, s, weight, offsets);
        if (has_few_outputs(s, 6)) return convolve_by_scattering(*this, s, weight, offsets);
        s.has_taps_outside = has_taps_outside(weight) || repays_shuffling(s);
        const Shape& shape = weight.shape();
        if (s.has_narrow_groups()) {
          const Tensor staged = staged_input(*this, weight, by_rows(s, shape), DType::f32);
          return narrow_groups::convolve(*this, s, data_of<float>(staged), offsets);
        }
        const Strides by_columns =
            s.has_taps_outside ? channels_last(shape) : contiguous_strides(shape);
        const Tensor staged = staged_input(*this, weight, by_columns, DType::f32);
        direct::convolve(*this, s, {data_of<float>(staged), s.terms, shape[0], 1, s.terms},
                         offsets);
      });
}

void CpuBackend::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                     const ConvolutionOptions& convolution, Destination dx) {
  if (!has_own_kernel(convolution, dx.tensor(), weight, dy))
    return Backend::convolve_input_grad(dy, weight, convolution, dx);
  const DenormalScope denormals(Denormals::flush);
  const Tensor gradient = staged_image(*this, dy);
  const Strides strides = channels_last(dx.tensor().shape());
  const Sliding sizes(convolution, dx.tensor(), gradient);
  // Only narrow groups can go backwards through a stride. The others need enough channels to fill
  // their vectors, unless groups would make the scattered rows short.
  const bool goes_backwards = sizes.backwards().has_narrow_groups() ||
                              (sizes.window.stride == 1 &&
                               (sizes.channels >= 8 || sizes.groups > 1) && !sizes.is_pointwise());
  if (winograd::suits(sizes) ||
      (goes_backwards && has_places_all_over(sizes) && direct::suits(sizes.backwards()))) {
    return with_overwritten_output(*this, dx, strides, DType::f32, [&](const Tensor& result) {
      const Sliding s(convolution, result, gradient);
      winograd::suits(s) ? winograd::input_grad(*this, s, weight)
                         : convolve_backwards(*this, s, weight);
    });
  }
  with_staged_output(*this, dx, strides, DType::f32, [&](Destination result) {
    const Sliding s(convolution, result.tensor(), gradient);
    if (s.is_pointwise())
      return matmul(as_pixels(gradient), as_matrix(weight),
                    result.with(as_pixels(result.tensor())));
    const Tensor staged = staged_input(*this, weight, channels_last(weight.shape()), DType::f32);
    scatter_windows(*this, s, {data_of<float>(staged), s.terms, s.y.columns, 1, s.terms},
                    result.request());
  });
}

void CpuBackend::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                      const ConvolutionOptions& convolution, Destination dweight) {
  if (!has_own_kernel(convolution, x, dweight.tensor(), dy))
    return Backend::convolve_weight_grad(dy, x, convolution, dweight);
  const DenormalScope denormals(Denormals::flush);
  const Tensor image = staged_image(*this, x);
  const Tensor gradient = staged_image(*this, dy);
  Sliding s(convolution, image, gradient);
  if (winograd::suits(s)) return winograd::weight_grad(*this, s, dweight);
  if (s.is_pointwise()) {
    return matmul(view::transpose(as_pixels(gradient)), as_pixels(image),
                  dweight.with(as_matrix(dweight.tensor())));
  }
  const Shape& shape = dweight.tensor().shape();
  if (has_few_outputs(s, 16)) {
    return copy(
        *this,
        view::strided(direct::weight_grad(*this, s.backwards()), shape, channels_last(shape)),
        dweight);
  }
  // Neighbouring channels share a cache line, and taps do not. With enough places, that repays
  // shuffling the sums.
  s.has_taps_outside = has_taps_outside(dweight.tensor()) ||
                       (!s.has_narrow_groups() && s.channels >= 8 && s.y.rows >= 256);
  const Tensor sums =
      s.has_narrow_groups() ? narrow_groups::weight_grad(*this, s) : direct::weight_grad(*this, s);
  copy(*this, view::strided(sums, shape, by_rows(s, shape)), dweight);
}

}  // namespace spool::detail::cpu
