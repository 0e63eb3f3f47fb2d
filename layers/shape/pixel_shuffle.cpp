// [..., C r r, H, W] <-> [..., C, H r, W r]. Channel (c, i, j) holds the pixels (h r + i, w r + j).

#include "spool/layers/shape.h"

namespace spool {
namespace {

/// `x` with other sizes for its last three axes.
Shape with_image(const Tensor& x, std::int64_t channels, std::int64_t height, std::int64_t width) {
  return x.shape().with(-3, channels).with(-2, height).with(-1, width);
}

}  // namespace

Tensor pixel_shuffle(const Tensor& x, std::int64_t factor) {
  if (x.rank() < 3 || factor < 1 || x.size(-3) % checked_count({factor, factor}) != 0)
    fail("pixel_shuffle: data must be [..., C r r, H, W] for r = {}, not {}", factor, x.shape());
  const std::int64_t channels = x.size(-3) / (factor * factor);
  const Tensor parts =
      reshape(x, {x.shape().before(-3).count(), channels, factor, factor, x.size(-2), x.size(-1)});
  return reshape(permute(parts, {0, 1, 4, 2, 5, 3}),
                 with_image(x, channels, x.size(-2) * factor, x.size(-1) * factor));
}

Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor) {
  if (x.rank() < 3 || factor < 1 || x.size(-2) % factor != 0 || x.size(-1) % factor != 0)
    fail("pixel_unshuffle: data must be [..., C, H r, W r] for r = {}, not {}", factor, x.shape());
  const std::int64_t height = x.size(-2) / factor;
  const std::int64_t width = x.size(-1) / factor;
  const Tensor parts =
      reshape(x, {x.shape().before(-3).count(), x.size(-3), height, factor, width, factor});
  return reshape(permute(parts, {0, 1, 3, 5, 2, 4}),
                 with_image(x, x.size(-3) * factor * factor, height, width));
}

}  // namespace spool
