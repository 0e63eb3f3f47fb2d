// Max pooling in f32, channels-last, with one vector of channels at a time.

#include <limits>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/core/backend/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/pooling.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// The part of one window that lies on the image.
struct Patch {
  Range rows;
  Range columns;
  std::int64_t corner;  // the offset that tap (0, 0) would have
  std::int64_t place;   // the offset of the result
};

/// Calls `visit(patch)` for each window of one image.
template <class Visit>
HWY_INLINE void for_each_patch(const Shape& image, const Shape& pooled, const KernelWindow& window,
                               std::int64_t n, const Visit& visit) {
  for (std::int64_t down = 0; down < pooled[2]; ++down) {
    const std::int64_t top = down * window.stride.height - window.padding.height;
    for (std::int64_t across = 0; across < pooled[3]; ++across) {
      const std::int64_t left = across * window.stride.width - window.padding.width;
      visit(
          Patch{{std::max<std::int64_t>(-top, 0), std::min(window.kernel.height, image[2] - top)},
                {std::max<std::int64_t>(-left, 0), std::min(window.kernel.width, image[3] - left)},
                ((n * image[2] + top) * image[3] + left) * image[1],
                ((n * pooled[2] + down) * pooled[3] + across) * image[1]});
    }
  }
}

void pool_image(const Tensor& x, const KernelWindow& window, const Tensor& y, const Tensor& choice,
                std::int64_t n) {
  const auto* pixels = data_of<const float>(x);
  auto* maxima = data_of<float>(y);
  auto* choices = data_of<std::int32_t>(choice);
  const std::int64_t channels = x.shape()[1];
  const std::int64_t width = x.shape()[3];
  const std::int64_t taps_across = window.kernel.width;
  for_each_patch(x.shape(), y.shape(), window, n, [=](const Patch patch) HWY_ATTR {
    for_lanes<float>(channels, [=](auto d, std::int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(d)> integers;
      const auto tap = [&](std::int64_t i, std::int64_t j) HWY_ATTR {
        return hn::Set(integers, static_cast<std::int32_t>(i * taps_across + j));
      };
      auto best = hn::Set(d, -std::numeric_limits<float>::infinity());
      auto chosen = tap(patch.rows.begin, patch.columns.begin);
      for (std::int64_t i = patch.rows.begin; i < patch.rows.end; ++i) {
        for (std::int64_t j = patch.columns.begin; j < patch.columns.end; ++j) {
          const auto pixel =
              hn::LoadU(d, pixels + (patch.corner + (i * width + j) * channels + channel));
          const auto stays = hn::Or(hn::Ge(best, pixel), hn::IsNaN(best));
          best = hn::IfThenElse(stays, best, pixel);
          chosen = hn::IfThenElse(hn::RebindMask(integers, stays), chosen, tap(i, j));
        }
      }
      hn::StoreU(best, d, maxima + patch.place + channel);
      hn::StoreU(chosen, integers, choices + patch.place + channel);
    });
  });
}

void unpool_image(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                  Destination dx, std::int64_t n) {
  const Shape& image = dx.tensor().shape();
  const auto* gradients = data_of<const float>(dy);
  const auto* choices = data_of<const std::int32_t>(choice);
  auto* pixels = data_of<float>(dx.tensor());
  const std::int64_t channels = image[1];
  const std::int64_t width = image[3];
  const std::int64_t taps_across = window.kernel.width;
  const std::int64_t size = channels * image[2] * width;
  // Windows that tile the image write each pixel once, so it need not be zeroed first.
  const bool tiles = window.stride == window.kernel && window.padding == 0 &&
                     image[2] % window.kernel.height == 0 && width % taps_across == 0;
  const bool overwrites = tiles && dx.request() == Request::write;
  if (!tiles && dx.request() == Request::write) std::fill_n(pixels + n * size, size, 0.0F);
  for_each_patch(image, dy.shape(), window, n, [=](const Patch patch) HWY_ATTR {
    for_lanes<float>(channels, [=](auto d, std::int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(d)> integers;
      const auto gradient = hn::LoadU(d, gradients + patch.place + channel);
      const auto chosen = hn::LoadU(integers, choices + patch.place + channel);
      for (std::int64_t i = patch.rows.begin; i < patch.rows.end; ++i) {
        for (std::int64_t j = patch.columns.begin; j < patch.columns.end; ++j) {
          float* pixel = pixels + (patch.corner + (i * width + j) * channels + channel);
          const auto won =
              hn::Eq(chosen, hn::Set(integers, static_cast<std::int32_t>(i * taps_across + j)));
          const auto share = hn::IfThenElseZero(hn::RebindMask(d, won), gradient);
          hn::StoreU(overwrites ? share : hn::Add(hn::LoadU(d, pixel), share), d, pixel);
        }
      }
    });
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(pool_image);
HWY_EXPORT(unpool_image);

bool has_own_kernel(const Tensor& y, const Tensor& choice, const KernelWindow& window) {
  return y.dtype() != DType::f64 && window.dilation == 1 &&
         has_layout(choice, channels_last(y.shape()), DType::i32);
}

template <class Body>
void for_each_image(int threads, const Tensor& x, const Body& body) {
  for_each_range(threads, x.size(0), 4 * x.shape().without(0).count(), [&](Range images) {
    for (std::int64_t n = images.begin; n < images.end; ++n) body(n);
  });
}

}  // namespace

void CpuBackend::max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                          const Tensor& choice) {
  if (!has_own_kernel(y, choice, window)) return Backend::max_pool(x, window, y, choice);
  const Tensor pixels = staged_input(*this, x, channels_last(x.shape()), DType::f32);
  const auto pool = HWY_DYNAMIC_DISPATCH(pool_image);
  with_overwritten_output(
      *this, y, channels_last(y.shape()), DType::f32, [&](const Tensor& maxima) {
        for_each_image(threads(), x,
                       [&](std::int64_t n) { pool(pixels, window, maxima, choice, n); });
      });
}

void CpuBackend::max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                               Destination dx) {
  if (!has_own_kernel(dy, choice, window)) return Backend::max_pool_grad(dy, choice, window, dx);
  const DenormalScope denormals(Denormals::flush);
  const Tensor gradients = staged_input(*this, dy, channels_last(dy.shape()), DType::f32);
  const auto unpool = HWY_DYNAMIC_DISPATCH(unpool_image);
  with_staged_output(
      *this, dx, channels_last(dx.tensor().shape()), DType::f32, [&](Destination pixels) {
        for_each_image(threads(), dx.tensor(),
                       [&](std::int64_t n) { unpool(gradients, choice, window, pixels, n); });
      });
}

}  // namespace spool::detail::cpu
#endif
