// A step for a sparse parameter: the rows in its gradient are copied out with their state, go
// through the optimizer's usual rule, and are written back.

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/sparse_gradient.h"
#include "spool/core/train/optimizer.h"

namespace spool {

// This comes before the step's own formulas, which a device that has met a fault skips. Writing
// back is not skipped, so it needs these whatever happens, and then puts back what was there.
std::map<std::size_t, Optimizer::Rows> Optimizer::rows_to_update() const {
  static const Formula mark = [](Value g) {
    const Value is_used = to_real(sum(g != 0) > 0);
    return Values{is_used, -is_used};
  };
  std::map<std::size_t, Rows> all;
  for (std::size_t n = 0; is_elementwise_ && n < parameters_.size(); ++n) {
    const Parameter& weight = parameters_.begin()[n].parameter;
    if (!detail::has_sparse_gradient(weight) || !weight.has_grad() || weight.count() == 0) continue;
    const detail::ParameterState& held = detail::parameter_state(weight);
    Backend& backend = Runtime::on(weight.device()).backend();
    const std::int64_t count = held.grad.size(0);
    const Tensor added = backend.empty({count, 1}, compute_dtype(weight.dtype()));
    const Tensor removed = backend.empty_like(added);
    run(backend, mark, {held.grad}, {added, removed}, {.along = 1});
    all[n] = {
        held.grad_rows.defined() ? held.grad_rows : arange(count, {DType::i64, weight.device()}),
        reshaped(backend, added, {count}), reshaped(backend, removed, {count})};
  }
  return all;
}

void Optimizer::update_rows(const Rows& rows, Backend& backend, std::size_t n,
                            const Parameter& weight, const Tensor& lr) {
  struct Table {
    Tensor whole;
    Tensor before;
    Tensor after;
  };
  const detail::ParameterState& held = detail::parameter_state(weight);
  std::vector<Table> tables;
  const auto take_out = [&](const Tensor& whole) {
    const auto rows_of_whole = [&] {
      Tensor part = backend.empty(held.grad.shape(), whole.dtype());
      backend.gather(whole, {0, rows.positions, Tensor()}, part);
      return part;
    };
    return tables.emplace_back(Table{whole, rows_of_whole(), rows_of_whole()}).after;
  };

  const Tensor weight_rows = take_out(weight);
  std::vector<Tensor> state = holdings_[n].state;
  for (Tensor& kind : state) {
    if (kind.rank() == 2) kind = take_out(kind);
  }
  // The rule finds its state in the holdings, so the rows stand in for it there.
  state.swap(holdings_[n].state);
  try {
    // Ranks may agree that nobody had a gradient. A count of steps must then stand still too.
    held.grad_is_real.defined()
        ? update_if(held.grad_is_real, backend, n, weight_rows, held.grad, lr)
        : update(backend, n, weight_rows, held.grad, lr);
  } catch (...) {
    state.swap(holdings_[n].state);
    throw;
  }
  state.swap(holdings_[n].state);

  // A backend can only add by index. Taking a row from itself leaves exactly 0, to add the new to.
  for (const auto& [whole, before, after] : tables) {
    backend.scatter_add(before, {0, rows.positions, rows.removed}, {whole, Request::add});
    backend.scatter_add(after, {0, rows.positions, rows.added}, {whole, Request::add});
  }
}

}  // namespace spool
