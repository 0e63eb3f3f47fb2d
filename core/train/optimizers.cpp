#include "spool/core/train/optimizers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "spool/core/backend/run.h"
#include "spool/core/train/settings.h"

namespace spool {
namespace {

using detail::check_fraction;
using detail::check_positive;
using detail::check_size;

/// What weight decay multiplies. Without decay it is 0, since 0 times an infinite weight is NaN.
Operand decaying(const Tensor& weight, double decay) {
  return decay > 0 ? Operand(weight) : Operand(0);
}

/// The limits of the dtype in which a weight's mean square of gradients is kept.
struct SquareLimits {
  SquareLimits(const Tensor& weight, double pull) {
    const bool is_wide = weight.dtype() == DType::f64;
    largest_gradient = is_wide ? 0x1p511 : 0x1p63;
    least_eps = (is_wide ? 0x1p-511 : 0x1p-63) / std::sqrt(pull);
  }

  double largest_gradient;  // whose square is sure to fit
  // A smaller gradient leaves the mean square at 0, so eps alone must keep its step in bounds.
  double least_eps;
};

/// Moves a running mean a share `pull` of the way to `term / pull`. It takes 1 - beta as `pull`,
/// since f32 would lose that difference from 0.999.
Value moved(Value mean, Value pull, Value term) { return (mean - pull * mean) + term; }

/// `g`, unless it would make the mean square overflow, which would stop the weight for ever. Then
/// it is `largest` with the sign of `g`. A gradient that is not finite gives NaN.
Value tamed(Value g, Value mean_square, Value pull, Value largest) {
  const Value fits =
      moved(mean_square, pull, pull * g * g) < std::numeric_limits<double>::infinity();
  return select(fits, g, select(g < 0, -largest, largest) + 0 * g);
}

enum class Decay : std::uint8_t { none, of_gradient, of_weight };

template <Decay Kind>
Values adam_rule(Value w, Value dw, Value mean, Value mean_square, Value step, Value rate,
                 Value pull1, Value pull2, Value eps, Value decay, Value largest) {
  const auto filled = [&](Value pull) { return -expm1(step * log1p(-pull)); };  // 1 - beta^step
  const Value g =
      tamed(Kind == Decay::of_gradient ? dw + decay * w : dw, mean_square, pull2, largest);
  const Value m = moved(mean, pull1, pull1 * g);
  const Value v = moved(mean_square, pull2, pull2 * g * g);
  const Value root = sqrt(filled(pull2));
  const Value start = Kind == Decay::of_weight ? w - (rate * decay) * w : w;
  return {start + (-rate * root / filled(pull1)) * (m / (sqrt(v) + eps * root)), m, v};
}

}  // namespace

Sgd::Sgd(Parameters parameters, const SgdOptions& options)
    : Optimizer(std::move(parameters), options.lr), options_(options) {
  is_elementwise_ = true;
  check_size("Sgd: momentum", options.momentum);
  check_size("Sgd: weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) fail("Sgd: nesterov needs a momentum");
  add_setting("momentum", options_.momentum);
  add_setting("weight_decay", options_.weight_decay);
  add_setting("nesterov", options_.nesterov);
  add_state_kind({"momentum_buffer", zero_moments, &options_.momentum});
}

void Sgd::update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
                 const Tensor& lr) {
  static const Formula plain = [](Value w, Value dw, Value rate, Value decay, Value decayed) {
    return w - rate * (dw + decay * decayed);
  };
  static const Formula with_momentum = [](Value w, Value dw, Value velocity, Value rate,
                                          Value decay, Value decayed, Value momentum,
                                          Value nesterov) {
    const Value g = dw + decay * decayed;
    const Value v = momentum * velocity + g;
    return Values{w - rate * select(nesterov, g + momentum * v, v), v};
  };
  const double decay = weight_decay(n, options_.weight_decay);
  const Tensor& velocity = holdings_[n].state[0];
  if (!velocity.defined())
    return run(backend, plain, {weight, gradient, lr, decay, decaying(weight, decay)}, {weight});
  run(backend, with_momentum,
      {weight, gradient, velocity, lr, decay, decaying(weight, decay), options_.momentum,
       options_.nesterov},
      {weight, velocity});
}

Rmsprop::Rmsprop(Parameters parameters, const RmspropOptions& options)
    : Optimizer(std::move(parameters), options.lr), options_(options) {
  is_elementwise_ = true;
  check_fraction("Rmsprop: alpha", options.alpha);
  check_positive("Rmsprop: eps", options.eps);
  check_size("Rmsprop: weight_decay", options.weight_decay);
  check_size("Rmsprop: momentum", options.momentum);
  add_setting("alpha", options_.alpha);
  add_setting("eps", options_.eps);
  add_setting("weight_decay", options_.weight_decay);
  add_setting("momentum", options_.momentum);
  add_state_kind({"square_avg", zero_moments});
  add_state_kind({"momentum_buffer", zero_moments, &options_.momentum});
}

void Rmsprop::update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
                     const Tensor& lr) {
  static const Formula rule = [](Value w, Value dw, Value mean_square, Value velocity, Value rate,
                                 Value pull, Value eps, Value decay, Value decayed, Value momentum,
                                 Value largest) {
    const Value g = tamed(dw + decay * decayed, mean_square, pull, largest);
    const Value square = moved(mean_square, pull, pull * g * g);
    const Value v = momentum * velocity + g / (sqrt(square) + eps);
    return Values{w - rate * v, square, v};
  };
  const Tensor& mean_square = holdings_[n].state[0];
  const Tensor& velocity = holdings_[n].state[1];
  const double decay = weight_decay(n, options_.weight_decay);
  const SquareLimits limits(weight, 1 - options_.alpha);
  run(backend, rule,
      {weight, gradient, mean_square, velocity.defined() ? Operand(velocity) : Operand(0), lr,
       1 - options_.alpha, std::max(options_.eps, limits.least_eps), decay, decaying(weight, decay),
       options_.momentum, limits.largest_gradient},
      {weight, mean_square, velocity.defined() ? Destination(velocity) : Destination()});
}

Adam::Adam(Parameters parameters, const AdamOptions& options)
    : Optimizer(std::move(parameters), options.lr), options_(options) {
  is_elementwise_ = true;
  check_fraction("Adam: beta1", options.beta1);
  check_fraction("Adam: beta2", options.beta2);
  check_positive("Adam: eps", options.eps);
  check_size("Adam: weight_decay", options.weight_decay);
  add_setting("beta1", options_.beta1);
  add_setting("beta2", options_.beta2);
  add_setting("eps", options_.eps);
  add_setting("weight_decay", options_.weight_decay);
  add_state_kind({"exp_avg", zero_moments});
  add_state_kind({"exp_avg_sq", zero_moments});
  add_state_kind({"step", zero_counter});
}

void Adam::update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
                  const Tensor& lr) {
  static const Formula plain = &adam_rule<Decay::none>;
  static const Formula coupled = &adam_rule<Decay::of_gradient>;
  static const Formula decoupled = &adam_rule<Decay::of_weight>;
  const Tensor& mean = holdings_[n].state[0];
  const Tensor& mean_square = holdings_[n].state[1];
  const Tensor& steps = holdings_[n].state[2];
  const double decay = weight_decay(n, options_.weight_decay);
  const SquareLimits limits(weight, 1 - options_.beta2);
  copy(backend, 1, {steps, Request::add});
  const Formula& with_decay = is_decoupled_ ? decoupled : coupled;
  run(backend, decay > 0 ? with_decay : plain,
      {weight, gradient, mean, mean_square, steps, lr, 1 - options_.beta1, 1 - options_.beta2,
       std::max(options_.eps, limits.least_eps), decay, limits.largest_gradient},
      {weight, mean, mean_square});
}

AdamW::AdamW(Parameters parameters, const AdamWOptions& options)
    : Adam(std::move(parameters),
           {options.lr, options.beta1, options.beta2, options.eps, options.weight_decay}) {
  is_decoupled_ = true;
  add_setting("decoupled", is_decoupled_);
}

}  // namespace spool
