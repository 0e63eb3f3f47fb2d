#include "spool/core/train/clip.h"

#include <array>
#include <limits>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"

namespace spool {
namespace {

/// A half type's gradient may still be a sum in f32, which need not fit that type until it is
/// clipped.
const Tensor& unrounded_grad(const Parameter& parameter) {
  return detail::parameter_state(parameter).grad;
}

}  // namespace

Tensor clip_grad_norm(const Parameters& parameters, double max_norm) {
  // The squares are summed twice: as they are, and scaled down for when those overflow.
  static const Formula squares = [](Value g, Value down) {
    return Values{g * g, (g * down) * (g * down)};
  };
  // Clipping multiplies by `first` and then by `second`, since their product may underflow.
  static const Formula judge = [](Value plain, Value scaled, Value down, Value most) {
    const Value overflows = plain == std::numeric_limits<double>::infinity();
    const Value factor = select(overflows, down, 1);
    const Value length = sqrt(select(overflows, scaled, plain));
    const Value is_short = length / factor + 1e-6 <= most;
    return Values{length / factor, select(is_short, 1, factor),
                  select(is_short, 1, most / (length + 1e-6 * factor))};
  };
  static const Formula shrink = [](Value g, Value first, Value second) {
    return g * first * second;
  };
  if (!(max_norm > 0)) fail("clip_grad_norm: max_norm must be positive, not {}", max_norm);

  TensorOptions options;
  for (const auto& [name, parameter] : parameters) {
    options = {promote(options.dtype, parameter.dtype()), parameter.device()};
  }
  const double down = options.dtype == DType::f64 ? 0x1p-600 : 0x1p-80;
  const std::array sums = {zeros({}, options), zeros({}, options)};
  Backend& backend = Runtime::on(sums[0].device()).backend();
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.has_grad()) continue;
    run(backend, squares, {unrounded_grad(parameter), down},
        {{sums[0], Request::add}, {sums[1], Request::add}});
  }
  Tensor norm = empty({}, options);
  const std::array factors = {empty({}, options), empty({}, options)};
  run(backend, judge, {sums[0], sums[1], down, max_norm}, {norm, factors[0], factors[1]});
  for (const auto& [name, parameter] : parameters) {
    if (parameter.has_grad())
      run(backend, shrink, {unrounded_grad(parameter), factors[0], factors[1]},
          {unrounded_grad(parameter)});
  }
  return norm;
}

void clip_grad_value(const Parameters& parameters, double limit) {
  static const Formula clamp = [](Value g, Value most) { return minimum(maximum(g, -most), most); };
  if (!(limit > 0)) fail("clip_grad_value: limit must be positive, not {}", limit);
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.has_grad()) continue;
    run(Runtime::on(parameter.device()).backend(), clamp, {unrounded_grad(parameter), limit},
        {unrounded_grad(parameter)});
  }
}

}  // namespace spool
