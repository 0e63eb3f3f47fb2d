#pragma once

#include "examples/perceptron.h"

namespace example {

/// The critic's loss in WGAN-GP (Gulrajani and others 2017). The penalty holds its slope near 1 at
/// points between the real samples and the fake ones, each a `share` [N, 1] of the way.
inline Tensor critic_loss(const Perceptron& critic, const Tensor& real, const Tensor& fake,
                          const Tensor& share) {
  constexpr double penalty_weight = 0.1;
  const Tensor slope =
      grad([&](const Tensor& x) { return sum(critic(x)); }, lerp(real, fake, share));
  const Tensor excess = norm(slope, {.axis = 1}) - 1;
  return mean(critic(fake)) - mean(critic(real)) + penalty_weight * mean(excess * excess);
}

}  // namespace example
