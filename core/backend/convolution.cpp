// Convolution as a matrix product for each group. With P places in the whole batch and K weights
// for each of a group's O outputs: y [G, P, O] = columns [G, P, K] x weight [G, O, K] transposed.

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// Memory for the windows of `channels` channels at each place of `y`, one place after another.
Tensor empty_columns(Backend& backend, const Tensor& y, std::int64_t channels,
                     const KernelWindow& window) {
  const Shape shape = {y.size(0),          channels, y.size(2), y.size(3), window.kernel.height,
                       window.kernel.width};
  return backend.empty(shape, dense_strides(shape, {6, 3, 5, 4, 2, 1}), compute_dtype(y.dtype()));
}

/// [N, C, H, W, ...] as [G, P, rest of a group].
Tensor by_group(Backend& backend, const Tensor& x, std::int64_t groups) {
  Shape order = {0, 2, 3, 1};
  std::int64_t rest = x.size(1) / groups;
  for (int axis = 4; axis < x.rank(); ++axis) {
    order.push_back(axis);
    rest *= x.size(axis);
  }
  const Shape shape = {x.size(0) * x.size(2) * x.size(3), groups, rest};
  const Tensor places = packed(backend, view::permute(x, order), compute_dtype(x.dtype()));
  return view::transpose(view::reshape(places, shape), 0, 1);
}

/// [G, O, K], which is a view if `weight` is contiguous and in its compute dtype.
Tensor weight_by_group(Backend& backend, const Tensor& weight, std::int64_t groups) {
  const Shape shape = {groups, weight.size(0) / groups, weight.shape().without(0).count()};
  return view::reshape(packed(backend, weight, compute_dtype(weight.dtype())), shape);
}

}  // namespace

void Backend::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const ConvolutionOptions& convolution, const Tensor& y) {
  const auto& [window, groups] = convolution;
  const Tensor columns = empty_columns(*this, y, x.size(1), window);
  unfold(x, window, 0, columns);
  const Tensor sums = empty(y.shape(), channels_last(y.shape()), columns.dtype());
  spool::matmul(*this, by_group(*this, columns, groups),
                view::transpose(weight_by_group(*this, weight, groups)),
                by_group(*this, sums, groups));
  if (!bias.defined()) return copy(*this, sums, y);
  static const Formula add = [](Value sum, Value offset) { return sum + offset; };
  run(*this, add, {sums, view::reshape(bias, {bias.count(), 1, 1})}, {y});
}

void Backend::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                  const ConvolutionOptions& convolution, Destination dx) {
  const auto& [window, groups] = convolution;
  const Tensor columns = empty_columns(*this, dy, dx.tensor().size(1), window);
  spool::matmul(*this, by_group(*this, dy, groups), weight_by_group(*this, weight, groups),
                by_group(*this, columns, groups));
  fold(columns, window, dx);
}

void Backend::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                   const ConvolutionOptions& convolution, Destination dweight) {
  const auto& [window, groups] = convolution;
  const Tensor columns = empty_columns(*this, dy, x.size(1), window);
  unfold(x, window, 0, columns);
  const Tensor sums = empty(dweight.tensor().shape(), columns.dtype());
  spool::matmul(*this, view::transpose(by_group(*this, dy, groups)),
                by_group(*this, columns, groups), weight_by_group(*this, sums, groups));
  copy(*this, sums, dweight);
}

}  // namespace spool
