#include "spool/core/train/clip.h"

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"

namespace spool {

Tensor clip_grad_norm(const Parameters& parameters, double max_norm) {
  static const Formula square = [](Value g) { return g * g; };
  static const Formula root = [](Value total) { return sqrt(total); };
  static const Formula shrink = [](Value g, Value norm, Value most) {
    return g * minimum(most / (norm + 1e-6), 1);
  };
  if (!(max_norm > 0)) fail("clip_grad_norm: max_norm must be positive, not {}", max_norm);

  TensorOptions options;
  for (const auto& [name, parameter] : parameters) {
    options = {promote(options.dtype, parameter.dtype()), parameter.device()};
  }
  Tensor norm = zeros({}, options);
  Backend& backend = Runtime::on(norm.device()).backend();
  for (const auto& [name, parameter] : parameters) {
    if (parameter.has_grad()) run(backend, square, {parameter.grad()}, {{norm, Request::add}});
  }
  run(backend, root, {norm}, {norm});
  for (const auto& [name, parameter] : parameters) {
    if (parameter.has_grad())
      run(backend, shrink, {parameter.grad(), norm, max_norm}, {parameter.grad()});
  }
  return norm;
}

void clip_grad_value(const Parameters& parameters, double limit) {
  static const Formula clamp = [](Value g, Value most) { return minimum(maximum(g, -most), most); };
  if (!(limit > 0)) fail("clip_grad_value: limit must be positive, not {}", limit);
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.has_grad()) continue;
    run(Runtime::on(parameter.device()).backend(), clamp, {parameter.grad(), limit},
        {parameter.grad()});
  }
}

}  // namespace spool
