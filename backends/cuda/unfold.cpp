#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/device/kernel_arguments.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

Tensor padded(Backend& backend, const Tensor& image, Size2d padding, Scalar fill) {
  if (padding == 0) return image;
  const Shape shape = {image.size(0), image.size(1), image.size(2) + 2 * padding.height,
                       image.size(3) + 2 * padding.width};
  Tensor result = backend.empty(shape, dense_strides(shape, image.strides()), image.dtype());
  copy(backend, fill, result);
  copy(backend, image,
       view::slice(view::slice(result, 2, padding.height, image.size(2)), 3, padding.width,
                   image.size(3)));
  return result;
}

}  // namespace

// The windows of a padded image are a view of it.
void CudaBackend::unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
                         const Tensor& columns) {
  const Tensor source = padded(*this, image, window.padding, fill);
  const Strides& pixels = source.strides();
  const Strides windows = {pixels[0],
                           pixels[1],
                           pixels[2] * window.stride.height,
                           pixels[3] * window.stride.width,
                           pixels[2] * window.dilation.height,
                           pixels[3] * window.dilation.width};
  copy(*this, view::strided(source, columns.shape(), windows), columns);
}

void CudaBackend::fold(const Tensor& columns, const KernelWindow& window, Destination image) {
  const Shape& shape = image.tensor().shape();
  if (shape.count() == 0) return;
  const DType dtype = compute_dtype(image.tensor().dtype());
  const Tensor source =
      columns.dtype() == dtype
          ? columns
          : staged_input(*this, columns, dense_strides(columns.shape(), columns.strides()), dtype);
  const Strides strides = dense_strides(shape, image.tensor().strides());
  const auto sliding = [&](int axis) {
    return Fold::Sliding{shape[2 + axis],     columns.size(2 + axis), window.kernel[axis],
                         window.stride[axis], window.padding[axis],   window.dilation[axis]};
  };
  with_staged_output(*this, image, strides, dtype, [&](Destination target) {
    Fold fold{.columns = source.address(),
              .image = target.tensor().address(),
              .count = shape.count(),
              .batch = shape[0],
              .channels = shape[1],
              .down = sliding(0),
              .across = sliding(1),
              .column_strides = {},
              .image_strides = {},
              .adds = target.request() == Request::add};
    std::ranges::copy(source.strides(), fold.column_strides);
    std::ranges::copy(strides, fold.image_strides);
    launch(fmt::format("fold_{}", dtype), grid_for(fold.count), {&source, &target.tensor()}, fold);
  });
}

}  // namespace spool::detail::cuda
