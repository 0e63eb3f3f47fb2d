#include "spool/layers/recurrent_modules.h"

#include <cmath>

#include "spool/core/runtime/random.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/linear.h"
#include "spool/layers/shape.h"

namespace spool {
namespace detail {
namespace {

/// `x` in f32 if `data` is of a half type. A state is added to at every step, and a half type would
/// lose the small terms, so only a module's results are rounded.
Tensor widened(const Tensor& x, DType data) {
  return is_half(data) && x.defined() && is_half(x.dtype()) ? cast(x, DType::f32) : x;
}

}  // namespace

Recurrent::Recurrent(int gates, std::int64_t inputs, std::int64_t hidden,
                     const RecurrentOptions& options)
    : gates_(gates), hidden_(hidden), options_(options) {
  if (hidden < 1 || options.layers < 1)
    fail("a recurrent module needs at least 1 hidden unit and 1 layer, not {} and {}", hidden,
         options.layers);
  const double bound = 1 / std::sqrt(hidden);
  const auto draw = [&](const Shape& shape) {
    return Parameter(uniform(shape, -bound, bound, {options.dtype}));
  };
  const auto bias = [&] { return options.bias ? draw({gates * hidden}) : Parameter(); };
  for (int n = 0; n < options.layers * directions(); ++n) {
    weights_.push_back({draw({gates * hidden, n < directions() ? inputs : directions() * hidden}),
                        draw({gates * hidden, hidden}), bias(), bias()});
  }
}

void Recurrent::visit(Visitor& v) {
  for (int n = 0; n < std::ssize(weights_); ++n) {
    const std::string suffix =
        fmt::format("_l{}{}", n / directions(), n % directions() == 1 ? "_reverse" : "");
    v("weight_ih" + suffix, weights_[n].weight_ih);
    v("weight_hh" + suffix, weights_[n].weight_hh);
    v("bias_ih" + suffix, weights_[n].bias_ih);
    v("bias_hh" + suffix, weights_[n].bias_hh);
  }
  v(mode);
}

Tensor Recurrent::run_one_way(int index, DType dtype, const Tensor& x, const Tensor& mask,
                              LstmState& state) const {
  const Weights& w = weights_[index];
  // The inputs' part of the gates is one product for all time steps.
  const Tensor from_inputs = linear(x, widened(w.weight_ih, dtype), widened(w.bias_ih, dtype));
  const Tensor weight_hh = widened(w.weight_hh, dtype);
  const Tensor bias_hh = widened(w.bias_hh, dtype);
  std::vector<Tensor> outputs(x.size(0));
  for (std::int64_t n = 0; n < x.size(0); ++n) {
    const std::int64_t t = index % directions() == 0 ? n : x.size(0) - 1 - n;
    const Tensor input_gates = select(from_inputs, 0, t);
    Tensor hidden_gates = linear(state.hidden, weight_hh, bias_hh);
    LstmState next = is_lstm() ? lstm_cell(std::move(hidden_gates) + input_gates, state.cell)
                               : LstmState{gru_cell(input_gates, hidden_gates, state.hidden)};
    if (mask.defined()) {
      const Tensor is_present = select(mask, 0, t);
      next.hidden = where(is_present, next.hidden, state.hidden);
      if (is_lstm()) next.cell = where(is_present, next.cell, state.cell);
    }
    state = std::move(next);
    outputs[t] = state.hidden;
  }
  return stack(outputs);
}

std::pair<Tensor, LstmState> Recurrent::run(const Tensor& x, const Tensor& mask,
                                            const LstmState& initial) const try {
  const std::int64_t inputs = weights_[0].weight_ih.size(1);
  if (x.rank() != 3 || x.size(0) < 1 || x.size(2) != inputs)
    fail("data must be [T, B, {}] with T at least 1, not {}", inputs, x.shape());
  if (mask.defined() && (mask.dtype() != DType::boolean || mask.shape() != x.shape().before(2)))
    fail("the mask must be bool{}, not {}{}", x.shape().before(2), mask.dtype(), mask.shape());
  const DType dtype = x.dtype();
  const Tensor data = widened(x, dtype);
  const auto start = [&](const Tensor& given, int index) {
    const Shape all = {std::ssize(weights_), x.size(1), hidden_};
    if (!given.defined()) return zeros(all.without(0), options_of(data));
    if (given.shape() != all) fail("a state must be {}, not {}", all, given.shape());
    return widened(select(given, 0, index), dtype);
  };
  const ModeScope scope(mode.value_or(current_mode()));
  const Tensor is_present = mask.defined() ? unsqueeze(mask, 2) : Tensor();
  const auto masked = [&](const Tensor& values) {
    return mask.defined() ? where(is_present, values, 0) : values;
  };

  Tensor y = masked(data);
  std::vector<Tensor> hidden;
  std::vector<Tensor> cells;
  for (int layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0) y = dropout(std::move(y), {.p = options_.dropout});
    std::vector<Tensor> ways;
    for (int index = layer * directions(); index < (layer + 1) * directions(); ++index) {
      LstmState state{start(initial.hidden, index),
                      is_lstm() ? start(initial.cell, index) : Tensor()};
      ways.push_back(run_one_way(index, dtype, y, is_present, state));
      hidden.push_back(state.hidden);
      cells.push_back(state.cell);
    }
    y = ways.size() == 1 ? ways[0] : concat(ways, 2);
  }
  const auto rounded = [&](const Tensor& result) {
    return is_half(dtype) ? cast(result, dtype) : result;
  };
  return {rounded(masked(y)),
          {rounded(stack(hidden)), is_lstm() ? rounded(stack(cells)) : Tensor()}};
} catch (const Error& error) {
  fail("{}: {}", is_lstm() ? "Lstm" : "Gru", error.what());
}

}  // namespace detail

Lstm::Result Lstm::operator()(const Tensor& x, const Tensor& mask, const LstmState& state) const {
  const auto [output, last] = run(x, mask, state);
  return {output, last};
}

Gru::Result Gru::operator()(const Tensor& x, const Tensor& mask, const Tensor& state) const {
  const auto [output, last] = run(x, mask, {state});
  return {output, last.hidden};
}

}  // namespace spool
