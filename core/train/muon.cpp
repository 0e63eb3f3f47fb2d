#include "spool/core/train/muon.h"

#include <algorithm>
#include <cmath>

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"
#include "spool/core/train/settings.h"

namespace spool {
namespace {

/// Moves the singular values of `x` toward 1, in place, and keeps its singular vectors. Each step
/// is x = a x + (b g + c g g) x with g = x x^T, which is small since `x` has no more rows than
/// columns.
void orthogonalize(Backend& backend, const Tensor& x, int steps, double eps) {
  // The largest element is divided out first, so that no square overflows.
  static const Formula normalize = [](Value v, Value least) {
    const Value largest = maximum(max(abs(v)), least);
    const Value scaled = v / largest;
    return scaled / maximum(sqrt(sum(scaled * scaled)), least / largest);
  };
  static const Formula polynomial = [](Value g, Value square) {
    return 2.0315 * square - 4.7750 * g;
  };
  static const Formula advance = [](Value v, Value product) { return 3.4445 * v + product; };
  run(backend, normalize, {x, eps}, {x}, {.along = {0, 1}});
  const Tensor gram = backend.empty({x.size(0), x.size(0)}, x.dtype());
  const Tensor square = backend.empty_like(gram);
  const Tensor product = backend.empty_like(x);
  for (int step = 0; step < steps; ++step) {
    matmul(backend, x, view::transpose(x), gram);
    matmul(backend, gram, gram, square);
    run(backend, polynomial, {gram, square}, {gram});
    matmul(backend, gram, x, product);
    run(backend, advance, {x, product}, {x});
  }
}

}  // namespace

Muon::Muon(Parameters parameters, const MuonOptions& options)
    : Optimizer(std::move(parameters), options.lr),
      options_(options),
      matches_adamw_(options.adjust_lr == MuonScale::match_rms_adamw) {
  detail::check_size("Muon: weight_decay", options.weight_decay);
  detail::check_fraction("Muon: momentum", options.momentum);
  detail::check_positive("Muon: eps", options.eps);
  detail::check_positive("Muon: ns_steps", options.ns_steps);
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.rank() < 2)
      fail("Muon: '{}' is {}, not a matrix; give it to another optimizer", name, parameter.shape());
  }
  add_setting("weight_decay", options_.weight_decay);
  add_setting("momentum", options_.momentum);
  add_setting("nesterov", options_.nesterov);
  add_setting("eps", options_.eps);
  add_setting("ns_steps", options_.ns_steps);
  add_setting("match_rms_adamw", matches_adamw_);
  add_state_kind({"momentum_buffer", zero_moments});
}

void Muon::update(Backend& backend, std::size_t n, const Tensor& weight, const Tensor& gradient,
                  const Tensor& lr) {
  static const Formula smooth = [](Value g, Value mean, Value pull, Value nesterov) {
    const Value m = (mean - pull * mean) + pull * g;
    return Values{m, select(nesterov, (m - pull * m) + pull * g, m)};
  };
  static const Formula descend = [](Value w, Value direction, Value rate, Value decay,
                                    Value scale) {
    return (w - (rate * decay) * w) - (rate * scale) * direction;
  };
  if (weight.count() == 0) return;
  const Tensor& mean = holdings_[n].state[0];
  const Tensor direction = backend.empty(weight.shape(), mean.dtype());
  run(backend, smooth, {gradient, mean, 1 - options_.momentum, options_.nesterov},
      {mean, direction});

  const std::int64_t rows = weight.size(0);
  const std::int64_t columns = weight.count() / rows;
  const Tensor matrix = view::reshape(direction, {rows, columns});
  orthogonalize(backend, rows > columns ? view::transpose(matrix) : matrix, options_.ns_steps,
                options_.eps);
  const double scale = matches_adamw_
                           ? 0.2 * std::sqrt(std::max(rows, columns))
                           : std::sqrt(std::max(1.0, static_cast<double>(rows) / columns));
  run(backend, descend, {weight, direction, lr, weight_decay(n, options_.weight_decay), scale},
      {weight});
}

}  // namespace spool
