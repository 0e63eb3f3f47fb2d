#include <algorithm>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/device/kernel_arguments.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cuda {
namespace {

/// The kernels count in 32 bits, with room for the threads past the end.
bool suits_kernels(const Tensor& image, const Tensor& pooled, const KernelWindow& window) {
  constexpr std::int64_t limit = 1 << 30;
  const auto fits = [&](int axis) {
    return image.size(2 + axis) + 2 * window.padding[axis] < limit && window.stride[axis] < limit &&
           window.dilation[axis] < limit;
  };
  return is_floating(image.dtype()) && is_floating(pooled.dtype()) && image.count() > 0 &&
         pooled.count() > 0 && image.count() < limit && pooled.count() < limit && fits(0) &&
         fits(1) && window.kernel.height * window.kernel.width < limit;
}

Tensor with_channels_last(Backend& backend, const Tensor& x, DType dtype) {
  return staged_input(backend, x, channels_last(x.shape()), dtype);
}

/// Runs the kernel `name`, which writes to `target`: `image` or `pooled`.
void launch_pooling(const CudaBackend& backend, std::string_view name, const Tensor& image,
                    const Tensor& pooled, const Tensor& choice, const KernelWindow& window,
                    Destination target) {
  const DType dtype = image.dtype();
  std::int64_t width = dtype == DType::f64 ? 1 : 16 / size_of(dtype);
  if (image.size(1) % width != 0 || !is_aligned(image, 16) || !is_aligned(pooled, 16) ||
      !is_aligned(choice, 16))
    width = 1;
  const auto sliding = [&](int axis) {
    const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
    return Pooling::Sliding{narrow(image.size(2 + axis)), narrow(pooled.size(2 + axis)),
                            narrow(window.kernel[axis]),  narrow(window.stride[axis]),
                            narrow(window.padding[axis]), narrow(window.dilation[axis])};
  };
  const Pooling call{.image = image.address(),
                     .pooled = pooled.address(),
                     .choice = data_of<int>(choice),
                     .count = static_cast<int>(target.tensor().count() / width),
                     .packs = static_cast<int>(image.size(1) / width),
                     .down = sliding(0),
                     .across = sliding(1),
                     .adds = target.request() == Request::add};
  backend.launch(fmt::format("{}_{}_{}", name, dtype, width), grid_for(call.count),
                 {&image, &pooled, &choice, call.adds ? &image : nullptr}, call);
}

}  // namespace

void CudaBackend::max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                           const Tensor& choice) {
  if (!suits_kernels(x, y, window)) return Backend::max_pool(x, window, y, choice);
  const Tensor image = with_channels_last(*this, x, x.dtype());
  const Strides strides = channels_last(y.shape());
  with_overwritten_output(*this, y, strides, x.dtype(), [&](const Tensor& pooled) {
    with_overwritten_output(*this, choice, strides, DType::i32, [&](const Tensor& chosen) {
      launch_pooling(*this, "max_pool", image, pooled, chosen, window, pooled);
    });
  });
}

void CudaBackend::max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                                Destination dx) {
  const Tensor& target = dx.tensor();
  if (!suits_kernels(target, dy, window)) return Backend::max_pool_grad(dy, choice, window, dx);
  // A sum that is staged stays wide, so that it is rounded only once.
  const Strides strides = channels_last(target.shape());
  const DType dtype =
      has_layout(target, strides, dy.dtype()) ? dy.dtype() : compute_dtype(dy.dtype());
  const Tensor pooled = with_channels_last(*this, dy, dtype);
  const Tensor chosen = with_channels_last(*this, choice, DType::i32);
  with_staged_output(*this, dx, strides, dtype, [&](Destination image) {
    launch_pooling(*this, "max_pool_grad", image.tensor(), pooled, chosen, window, image);
  });
}

}  // namespace spool::detail::cuda
