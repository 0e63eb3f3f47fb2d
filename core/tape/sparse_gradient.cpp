#include "spool/core/tape/sparse_gradient.h"

#include <algorithm>
#include <tuple>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

/// One after another along the first axis.
Tensor joined(Backend& backend, List<Tensor> parts, DType dtype) {
  std::int64_t count = 0;
  for (const Tensor& part : parts) count += part.size(0);
  Tensor all = backend.empty(parts[0].shape().with(0, count), dtype);
  count = 0;
  for (const Tensor& part : parts) {
    copy(backend, part, view::slice(all, 0, count, part.size(0)));
    count += part.size(0);
  }
  return all;
}

Tensor picked(Backend& backend, const Tensor& x, const Tensor& order) {
  Tensor result = backend.empty(x.shape(), x.dtype());
  backend.gather(x, {0, order, Tensor()}, result);
  return result;
}

/// For each element of `sorted`, the place of the first that equals it. Each round looks twice as
/// far back as the one before.
Tensor first_of_equals(Backend& backend, const Tensor& sorted) {
  static const Formula number = [] { return index_in_row(); };
  static const Formula look_back = [](Value here, Value there, Value own, Value earlier) {
    return select(here == there, earlier, own);
  };
  const std::int64_t count = sorted.count();
  Tensor first = backend.empty({count}, DType::i64);
  run(backend, number, {}, {first}, {.along = 0});
  for (std::int64_t reach = 1; reach < count; reach *= 2) {
    const auto front = [&](const Tensor& x) { return view::slice(x, 0, 0, count - reach); };
    const auto back = [&](const Tensor& x) { return view::slice(x, 0, reach, count - reach); };
    const Tensor before = joined(backend, {front(first)}, DType::i64);
    run(backend, look_back, {back(sorted), front(sorted), back(first), before}, {back(first)});
  }
  return first;
}

/// The values and the rows of the sum of these terms. Equal rows are summed in the order given.
std::pair<Tensor, Tensor> coalesced(Backend& backend, List<Tensor> values, List<Tensor> rows) {
  const Tensor all_values = joined(backend, values, compute_dtype(values[0].dtype()));
  const Tensor all_rows = joined(backend, rows, DType::i64);
  const Tensor order = backend.empty(all_rows.shape(), DType::i64);
  backend.argsort(all_rows, SortOrder::ascending, order);
  Tensor sorted = picked(backend, all_rows, order);
  Tensor sums = backend.empty(all_values.shape(), all_values.dtype());
  backend.scatter_add(picked(backend, all_values, order),
                      {0, first_of_equals(backend, sorted), Tensor()}, sums);
  return {std::move(sums), std::move(sorted)};
}

}  // namespace

bool TapeContents::receive_rows(Slot& slot, const Tensor& rows, const Tensor& values) {
  // A view of a parameter shares its storage, but has a slot of its own.
  if (!allows_rows || !has_sparse_gradient(slot.value) || !parameters_) return false;
  const auto own = parameters_->find(fields(slot.value).storage.get());
  if (own == parameters_->end() || own->second != &slot) return false;

  auto terms = std::ranges::find(row_terms_, &slot, &RowTerms::slot);
  if (terms == row_terms_.end()) terms = row_terms_.insert(terms, {&slot});
  terms->rows.push_back(view::of(rows));
  terms->values.push_back(view::of(values));
  return true;
}

// The terms wait until the pass is over, so that many lookups are joined only once.
void TapeContents::settle_rows() {
  for (const auto& [slot, rows, values] : row_terms_) {
    Backend& backend = Runtime::on(slot->value.device()).backend();
    auto [sums, sorted] = coalesced(backend, values, rows);
    if (slot->grad != nullptr) {
      backend.scatter_add(sums, {0, sorted, Tensor()}, destination(backend, *slot));
      continue;
    }
    Gradient& gradient = add_gradient(*slot);
    gradient.tensor = std::move(sums);
    gradient.rows = std::move(sorted);
    gradient.is_owned = true;
  }
  row_terms_.clear();
}

void make_dense(Tensor& gradient, Tensor& rows, const Shape& shape) {
  if (!rows.defined()) return;
  Backend& backend = Runtime::on(gradient.device()).backend();
  Tensor whole = backend.empty(shape, gradient.dtype());
  backend.scatter_add(gradient, {0, rows, Tensor()}, whole);
  gradient = std::move(whole);
  rows = Tensor();
}

void accumulate_rows(ParameterState& parameter, const Tensor& gradient, const Tensor& rows,
                     const Shape& shape) {
  Backend& backend = Runtime::on(gradient.device()).backend();
  if (!parameter.grad.defined()) {
    parameter.grad = gradient;
    parameter.grad_rows = rows;
  } else if (rows.defined() && parameter.grad_rows.defined() &&
             rows.count() + parameter.grad_rows.count() <= shape[0]) {
    std::tie(parameter.grad, parameter.grad_rows) =
        coalesced(backend, {parameter.grad, gradient}, {parameter.grad_rows, rows});
  } else {
    make_dense(parameter.grad, parameter.grad_rows, shape);
    parameter.grad = packed(backend, parameter.grad, compute_dtype(gradient.dtype()));
    const Destination sum(parameter.grad, Request::add);
    rows.defined() ? backend.scatter_add(gradient, {0, rows, Tensor()}, sum)
                   : copy(backend, gradient, sum);
  }
}

}  // namespace spool::detail
