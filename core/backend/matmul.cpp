#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// `x` as [batch..., rows, columns], broadcast to these batch sizes.
Tensor with_batch(const Tensor& x, Shape batch) {
  batch.push_back(x.shape()[-2]);
  batch.push_back(x.shape()[-1]);
  return view::broadcast(x, batch);
}

/// [batch..., M, K] with the batch axes of `summed` moved into K, and left behind with size 1.
Tensor fold_into_columns(Backend& backend, const Tensor& x, AxisMask summed) {
  const int batch_rank = x.rank() - 2;
  Shape order;
  Shape shape = collapse(x.shape(), summed);
  for (int axis = 0; axis <= batch_rank; ++axis) {
    if (!has_axis(summed, axis)) order.push_back(axis);
  }
  for (int axis = 0; axis < batch_rank; ++axis) {
    if (!has_axis(summed, axis)) continue;
    order.push_back(axis);
    shape[-1] *= x.shape()[axis];
  }
  order.push_back(batch_rank + 1);
  return reshaped(backend, view::permute(x, order), shape);
}

/// [batch..., M, K] as one tall matrix, if that is a view.
std::optional<Tensor> stacked(const Tensor& x) {
  return view::try_reshape(x, {x.shape().before(-1).count(), x.shape()[-1]});
}

void multiply_batches(Backend& backend, const Tensor& a, const Tensor& b, Destination c) {
  const Tensor& target = c.tensor();
  const Shape batch = broadcast_shapes(broadcast_shapes(a.shape().before(-2), b.shape().before(-2)),
                                       target.shape().before(-2));
  Tensor lhs = with_batch(a, batch);
  Tensor rhs = with_batch(b, batch);

  // One large product is faster than many with the same right-hand side.
  if (b.shape().before(-2).count() == 1 && target.shape().before(-2).count() == batch.count()) {
    const std::optional<Tensor> tall = stacked(lhs);
    const std::optional<Tensor> result = stacked(target);
    if (tall && result) {
      return backend.matmul(*tall, view::reshape(b, {b.shape()[-2], b.shape()[-1]}),
                            c.with(*result));
    }
  }

  Shape shape = target.shape();
  while (shape.rank() < lhs.rank()) shape = shape.inserted(0, 1);
  AxisMask summed = 0;
  for (int axis = 0; axis < batch.rank(); ++axis) {
    if (shape[axis] != batch[axis]) summed |= 1U << axis;
  }
  if (summed != 0) {
    lhs = fold_into_columns(backend, lhs, summed);
    rhs = view::transpose(fold_into_columns(backend, view::transpose(rhs), summed));
  }
  backend.matmul(lhs, rhs, c.with(view::reshape(target, shape)));
}

}  // namespace

void matmul(Backend& backend, const Tensor& a, const Tensor& b, Destination c) {
  if (c.is_skipped()) return;
  const Tensor& target = c.tensor();
  if (a.rank() < 2 || b.rank() < 2 || target.rank() < 2 || a.shape()[-1] != b.shape()[-2] ||
      a.shape()[-2] != target.shape()[-2] || b.shape()[-1] != target.shape()[-1]) {
    fail("the product of {} and {} does not fit {}", a.shape(), b.shape(), target.shape());
  }
  if (a.count() == 0 || b.count() == 0 || target.count() == 0) {
    if (c.request() == Request::write) copy(backend, 0, c);
  } else if (a.rank() == 2 && b.rank() == 2 && target.rank() == 2) {
    backend.matmul(a, b, c);
  } else {
    multiply_batches(backend, a, b, c);
  }
}

void Backend::fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const Tensor& y) {
  copy(*this, bias, y);
  matmul(x, view::transpose(weight), {y, Request::add});
}

}  // namespace spool
