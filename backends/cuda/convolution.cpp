// The three convolutions through cuDNN. Its tensor cores want channels-last, and that is how the
// layers leave their images.

#include <algorithm>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/dnn.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

/// Whether some windows lie wholly in the padding, which not all of cuDNN's kernels expect.
bool has_empty_windows(const KernelWindow& window) {
  return std::ranges::any_of(std::array{0, 1}, [&](int axis) {
    return window.padding[axis] > (window.kernel[axis] - 1) * window.dilation[axis];
  });
}

/// `call` has the tensors as the backend was given them, and the one at `written` gets the result
/// plus `bias`, as `request` says. Returns the refusal.
std::string convolve_by_dnn(Backend& backend, Dnn& dnn, DnnCall call, std::size_t written,
                            Request request, const Tensor& bias = {}) {
  if (!dnn.absence().empty()) return dnn.absence();
  for (const Tensor& x : call.tensors) {
    if (x.dtype() == DType::f64) return "the dtype is f64";
    if (x.count() == 0) return "a tensor is empty";
  }
  if (has_empty_windows(call.window)) return "the padding is as wide as the kernel";

  const Tensor target = call.tensors[written];
  const DType first = call.tensors[(written + 1) % 3].dtype();
  const DType dtype = call.tensors[(written + 2) % 3].dtype() == first ? first : DType::f32;
  for (std::size_t n = 0; n < call.tensors.size(); ++n) {
    Tensor& x = call.tensors[n];
    // Axes of size 1 get these strides too, since cuDNN tells the layout from them.
    const Strides strides = channels_last(x.shape());
    const bool is_added_to = n == written && request == Request::add;
    if (has_layout(x, strides, dtype) && is_aligned(x, dnn_alignment) && !is_added_to) {
      x = view::strided(x, x.shape(), strides);
      continue;
    }
    const Tensor staged = backend.empty(x.shape(), strides, dtype);
    if (n != written) copy(backend, x, staged);
    x = staged;
  }
  if (std::string refusal = dnn.run(call); !refusal.empty()) return refusal;

  static const Formula add = [](Value sum, Value offset) { return sum + offset; };
  const Tensor& sums = call.tensors[written];
  if (bias.defined()) {
    run(backend, add, {sums, view::reshape(bias, {bias.count(), 1, 1})}, {target});
  } else if (!shares_storage(sums, target)) {
    copy(backend, sums, {target, request});
  }
  return "";
}

}  // namespace

void CudaBackend::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const ConvolutionOptions& convolution, const Tensor& y) {
  const std::string refusal =
      convolve_by_dnn(*this, dnn(), {DnnCall::Method::convolve, {x, weight, y}, convolution.window},
                      DnnCall::result, Request::write, bias);
  note_use("convolve", "cuDNN", refusal);
  if (!refusal.empty()) Backend::convolve(x, weight, bias, convolution, y);
}

void CudaBackend::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                      const ConvolutionOptions& convolution, Destination dx) {
  const std::string refusal = convolve_by_dnn(
      *this, dnn(),
      {DnnCall::Method::convolve_input_grad, {dx.tensor(), weight, dy}, convolution.window},
      DnnCall::image, dx.request());
  note_use("convolve_input_grad", "cuDNN", refusal);
  if (!refusal.empty()) Backend::convolve_input_grad(dy, weight, convolution, dx);
}

void CudaBackend::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                       const ConvolutionOptions& convolution, Destination dweight) {
  const std::string refusal = convolve_by_dnn(
      *this, dnn(),
      {DnnCall::Method::convolve_weight_grad, {x, dweight.tensor(), dy}, convolution.window},
      DnnCall::weight, dweight.request());
  note_use("convolve_weight_grad", "cuDNN", refusal);
  if (!refusal.empty()) Backend::convolve_weight_grad(dy, x, convolution, dweight);
}

}  // namespace spool::detail::cuda
