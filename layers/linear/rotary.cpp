// x [..., L, D], positions [..., L] -> output [..., L, D]
//
//   (a, b) -> (a cos(t) - b sin(t), a sin(t) + b cos(t)),  t = position base^(-2 i / D) for pair i

#include "spool/layers/composing.h"
#include "spool/layers/linear.h"

namespace spool {

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
  return detail::in_reals("rotary_embedding", x, [&](const Tensor& v) {
    detail::expect_floating(x);
    if (x.rank() < 2 || x.size(-1) % 2 != 0 ||
        !broadcasts_to(positions.shape(), x.shape().before(-1)))
      fail(
          "data must be [..., L, D] with an even D, and positions broadcast to [..., L], not {} "
          "and {}",
          x.shape(), positions.shape());
    if (!(options.base > 0)) fail("base must be positive, not {}", options.base);
    // In f32, the angle at position 100,000 would be off by a hundredth of a radian.
    const std::int64_t pairs = x.size(-1) / 2;
    const Tensor pair = cast(detail::positions(pairs, x), DType::f64);
    const Tensor angles =
        unsqueeze(cast(positions, DType::f64), -1) * pow(options.base, pair / -pairs);
    const Tensor cosines = cast(cos(angles), v.dtype());
    const Tensor sines = cast(sin(angles), v.dtype());

    const int side = options.interleaved ? -1 : -2;
    const std::vector<Tensor> halves =
        slice_channel(reshape(v, x.shape().with(-1, pairs).inserted(side, 2)),
                      {.num_outputs = 2, .axis = side, .squeeze_axis = true});
    const Tensor& a = halves[0];
    const Tensor& b = halves[1];
    return reshape(stack({a * cosines - b * sines, a * sines + b * cosines}, side), x.shape());
  });
}

}  // namespace spool
