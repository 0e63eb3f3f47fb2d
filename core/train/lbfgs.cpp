#include "spool/core/train/lbfgs.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"
#include "spool/core/train/line_search.h"

namespace spool {
namespace {

Backend& backend_for(const Tensor& x) { return Runtime::on(x.device()).backend(); }

double reduced_to_number(const Formula& formula, const Tensor& a, const Tensor& b) {
  const Tensor result = empty({}, {DType::f64, a.device()});
  run(backend_for(a), formula, {a, b}, {result});
  return result.item();
}

double dot_product(const Tensor& a, const Tensor& b) {
  static const Formula formula = [](Value x, Value y) { return sum(x * y); };
  return reduced_to_number(formula, a, b);
}

double largest_magnitude(const Tensor& a) {
  static const Formula formula = [](Value x, Value /*same*/) { return max(abs(x)); };
  return a.count() > 0 ? reduced_to_number(formula, a, a) : 0;
}

/// a + factor b
Tensor moved_along(const Tensor& a, double factor, const Tensor& b) {
  static const Formula formula = [](Value x, Value t, Value y) { return x + t * y; };
  Tensor result = empty(a.shape(), options_of(a));
  run(backend_for(a), formula, {a, factor, b}, {result});
  return result;
}

/// Calls `visit(parameter, its part of the vector)` for each that is not frozen.
template <class Visit>
void for_each_trained(const Parameters& parameters, const Tensor& vector, const Visit& visit) {
  std::int64_t start = 0;
  for (const auto& [name, parameter] : parameters) {
    if (parameter.is_frozen()) continue;
    visit(parameter,
          view::reshape(view::slice(vector, 0, start, parameter.count()), parameter.shape()));
    start += parameter.count();
  }
}

}  // namespace

Lbfgs::Lbfgs(Parameters parameters, const LbfgsOptions& options)
    : parameters_(std::move(parameters)), options_(options) {
  if (parameters_.size() == 0) fail("the optimizer was given no parameters");
  if (options.max_iterations < 1 || options.history_size < 1 || !(options.tolerance_grad >= 0) ||
      !(options.tolerance_change >= 0))
    fail(
        "Lbfgs: max_iterations and history_size must be at least 1, and the tolerances at least 0");
  TensorOptions like{.device = parameters_.begin()->parameter.device()};
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.device() != like.device) fail("Lbfgs: '{}' is on another device", name);
    like.dtype = promote(like.dtype, parameter.dtype());
  }
  inverse_curvatures_ = zeros({options.history_size}, like);
  fit_history();
}

void Lbfgs::fit_history() {
  std::int64_t count = 0;
  for (const auto& [name, parameter] : parameters_)
    count += parameter.is_frozen() ? 0 : parameter.count();
  if (changes_.defined() && changes_.size(1) == count) return;
  changes_ = zeros({options_.history_size, count}, options_of(inverse_curvatures_));
  gradient_changes_ = zeros(changes_.shape(), options_of(changes_));
  remembered_ = 0;
}

void Lbfgs::visit(Visitor& v) {
  v("changes", changes_);
  v("gradient_changes", gradient_changes_);
  v("inverse_curvatures", inverse_curvatures_);
  v("remembered", remembered_);
  v("scale", scale_);
}

Tensor Lbfgs::direction(const Tensor& gradient) const {
  static const Formula take_out = [](Value q, Value s, Value y, Value rho) {
    const Value alpha = rho * sum(s * q);
    return Values{q - alpha * y, alpha};
  };
  static const Formula put_back = [](Value r, Value s, Value y, Value rho, Value alpha) {
    return r + (alpha - rho * sum(y * r)) * s;
  };
  static const Formula scaled = [](Value x, Value factor) { return x * factor; };
  Backend& backend = backend_for(gradient);
  const auto row = [&](const Tensor& ring, std::int64_t n) {
    return view::select(ring, 0, n % options_.history_size);
  };
  const std::int64_t oldest = std::max<std::int64_t>(remembered_ - options_.history_size, 0);
  const Tensor alphas = backend.empty_like(inverse_curvatures_);
  Tensor q = backend.empty_like(gradient);
  run(backend, scaled, {gradient, -1}, {q});
  for (std::int64_t n = remembered_ - 1; n >= oldest; --n) {
    run(backend, take_out,
        {q, row(changes_, n), row(gradient_changes_, n), row(inverse_curvatures_, n)},
        {q, row(alphas, n)});
  }
  if (remembered_ > 0) run(backend, scaled, {q, scale_}, {q});
  for (std::int64_t n = oldest; n < remembered_; ++n) {
    run(backend, put_back,
        {q, row(changes_, n), row(gradient_changes_, n), row(inverse_curvatures_, n),
         row(alphas, n)},
        {q});
  }
  return q;
}

void Lbfgs::remember(const Tensor& change, const Tensor& gradient_change) {
  const double curvature = dot_product(change, gradient_change);
  const double squares = dot_product(gradient_change, gradient_change);
  const bool fits = change.dtype() == DType::f64 ? std::isnormal(curvature)
                                                 : curvature > 1e-36 && curvature < 1e36;
  // Without positive curvature, later directions might not lead downhill.
  if (!fits || !(curvature > 1e-12 * std::sqrt(dot_product(change, change)) * std::sqrt(squares)))
    return;
  const std::int64_t row = remembered_++ % options_.history_size;
  Backend& backend = backend_for(change);
  copy(backend, change, view::select(changes_, 0, row));
  copy(backend, gradient_change, view::select(gradient_changes_, 0, row));
  copy(backend, 1 / curvature, view::select(inverse_curvatures_, 0, row));
  scale_ = curvature / squares;
}

double Lbfgs::iterate(const Evaluation& evaluate) {
  fit_history();
  const auto new_vector = [&] { return zeros({changes_.size(1)}, options_of(changes_)); };
  const auto set_weights = [&](const Tensor& vector) {
    for_each_trained(parameters_, vector, [](const Parameter& weight, const Tensor& part) {
      copy(backend_for(part), part, weight);
    });
  };
  const auto loss_and_gradient = [&] {
    for (const auto& [name, parameter] : parameters_) parameter.clear_grad();
    const double loss = evaluate().item();
    const Tensor gradient = new_vector();
    bool has_any = false;
    for_each_trained(parameters_, gradient, [&](const Parameter& weight, const Tensor& part) {
      if (!weight.has_grad()) return;
      has_any = true;
      copy(backend_for(part), weight.grad(), part);
      weight.clear_grad();
    });
    if (!has_any) fail("Lbfgs: the function gave no parameter a gradient; it must call backward");
    return std::pair(loss, gradient);
  };

  Tensor weights = new_vector();
  for_each_trained(parameters_, weights, [](const Parameter& weight, const Tensor& part) {
    copy(backend_for(part), weight, part);
  });
  double loss = 0;
  Tensor gradient;
  std::tie(loss, gradient) = loss_and_gradient();
  if (!std::isfinite(loss) || !std::isfinite(largest_magnitude(gradient)))
    fail("Lbfgs: the loss, which is {}, and its gradient must be finite at the start", loss);

  for (int iteration = 0; iteration < options_.max_iterations; ++iteration) {
    if (largest_magnitude(gradient) <= options_.tolerance_grad) break;
    const Tensor along = direction(gradient);
    std::map<double, Tensor> gradients;  // at each length that was tried
    const auto at = [&](double length) {
      set_weights(moved_along(weights, length, along));
      const auto [value, there] = loss_and_gradient();
      gradients[length] = there;
      return detail::LinePoint{length, value, dot_product(there, along)};
    };
    detail::LinePoint found = {0, loss, dot_product(gradient, along)};
    try {
      // With no history, the first try moves the weights by 1, or by enough to outlast rounding.
      const double reach = std::max(1.0, 1e-3 * largest_magnitude(weights));
      const double first_length = remembered_ > 0 ? 1 : reach / std::sqrt(-found.slope);
      if (found.slope < 0) found = detail::search_line(at, found, first_length);
    } catch (...) {
      set_weights(weights);
      throw;
    }
    if (found.length == 0) {
      set_weights(weights);
      // The history has misled it, unless this was the steepest way down already.
      if (std::exchange(remembered_, 0) == 0) break;
      continue;
    }
    const Tensor before = std::exchange(weights, moved_along(weights, found.length, along));
    set_weights(weights);
    const Tensor change = moved_along(weights, -1, before);
    remember(change, moved_along(gradients.at(found.length), -1, gradient));
    gradient = gradients.at(found.length);
    const double fall = std::exchange(loss, found.value) - found.value;
    if (fall < options_.tolerance_change || largest_magnitude(change) < options_.tolerance_change)
      break;
  }
  return loss;
}

}  // namespace spool
