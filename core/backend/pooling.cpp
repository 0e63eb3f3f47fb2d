// Max pooling as a formula over each unfolded window.

#include <limits>

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

Tensor empty_windows(Backend& backend, const Tensor& y, const KernelWindow& window, DType dtype) {
  const Shape shape = y.shape().inserted(4, window.kernel.height).inserted(5, window.kernel.width);
  return backend.empty(shape, dense_strides(shape, {6, 1, 5, 4, 3, 2}), dtype);
}

Tensor per_window(const Tensor& y) { return view::unsqueeze(view::unsqueeze(y, 4), 5); }

}  // namespace

void Backend::max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                       const Tensor& choice) {
  const Tensor windows = empty_windows(*this, y, window, x.dtype());
  unfold(x, window, -std::numeric_limits<double>::infinity(), windows);

  // The padding must not win a tie with pixels that are all minus infinity.
  const Tensor one = empty({}, DType::boolean);
  copy(*this, 1, one);
  const Tensor inside =
      empty_windows(*this, view::broadcast(one, collapse(y.shape(), 0b11)), window, DType::boolean);
  unfold(view::broadcast(one, collapse(x.shape(), 0b11)), window, 0, inside);

  static const Formula first_maximum = [](Value pixel, Value is_inside) {
    const Value best = max(pixel);
    const Value wins = is_inside && (pixel == best || is_nan(pixel));
    return Values{best, min(select(wins, index_in_row(), row_size()))};
  };
  run(*this, first_maximum, {windows, inside}, {per_window(y), per_window(choice)},
      {.along = {4, 5}});
}

void Backend::max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                            Destination dx) {
  static const Formula route = [](Value gradient, Value chosen) {
    return select(index_in_row() == chosen, gradient, 0);
  };
  const Tensor windows = empty_windows(*this, dy, window, dy.dtype());
  run(*this, route, {per_window(dy), per_window(choice)}, {windows}, {.along = {4, 5}});
  fold(windows, window, dx);
}

}  // namespace spool
