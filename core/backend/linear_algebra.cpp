// The default form of `Backend::linear_algebra`: the matrices go to the host, and to Eigen there.

#include <vector>

#include "spool/core/backend/backend.h"
#include "spool/core/backend/eigen/host_matrices.h"
#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// A tensor's matrices, vectors or numbers on the host: in f64, and column after column.
class HostBatch {
 public:
  HostBatch(const Tensor& tensor, int batch_rank)
      : by_columns_(tensor.rank() == batch_rank + 2 ? view::transpose(tensor) : tensor),
        rows_(tensor.rank() > batch_rank ? tensor.size(batch_rank) : 1),
        columns_(tensor.rank() == batch_rank + 2 ? tensor.size(-1) : 1),
        values_(tensor.count()) {}

  detail::HostMatrix operator[](std::int64_t n) {
    return {values_.data() + n * rows_ * columns_, rows_, columns_};
  }

  void download(Backend& backend) {
    if (values_.empty()) return;
    backend.copy_to_host(packed(backend, by_columns_, DType::f64), values_.data());
  }

  void upload(Backend& backend, Request request) const {
    if (values_.empty()) return;
    const Tensor staged = backend.empty(by_columns_.shape(), DType::f64);
    backend.copy_from_host(values_.data(), staged);
    copy(backend, staged, {by_columns_, request});
  }

 private:
  Tensor by_columns_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::vector<double> values_;
};

/// Such as "matrix [1, 2] of the batch".
std::string name_of_matrix(std::int64_t n, const Shape& batch) {
  if (batch.rank() == 0) return "the matrix";
  Shape position = batch;
  for (int axis = batch.rank() - 1; axis >= 0; n /= batch[axis--]) position[axis] = n % batch[axis];
  return fmt::format("matrix {} of the batch", position);
}

void apply_through_host(Backend& backend, MatrixMethod method, List<Operand> inputs,
                        List<Destination> outputs) {
  const Shape batch = inputs[0].tensor()->shape().before(inputs[0].tensor()->rank() - 2);
  std::vector<HostBatch> staged;
  for (const Operand& input : inputs)
    staged.emplace_back(*input.tensor(), batch.rank()).download(backend);
  for (const Destination& output : outputs) staged.emplace_back(output.tensor(), batch.rank());

  std::vector<detail::HostMatrix> matrices(staged.size());
  for (std::int64_t n = 0; n < batch.count(); ++n) {
    for (std::size_t k = 0; k < staged.size(); ++k) matrices[k] = staged[k][n];
    const std::string_view fault = detail::apply_on_host(
        method, std::span(matrices).first(inputs.size()), std::span(matrices).last(outputs.size()));
    if (!fault.empty()) fail("{} {}", name_of_matrix(n, batch), fault);
  }
  for (std::size_t k = 0; k < outputs.size(); ++k)
    staged[inputs.size() + k].upload(backend, outputs[k].request());
}

/// Turns the right-hand sides `x` into the solution. A large triangle is two smaller ones and a
/// rectangle, so nearly all the work goes to the backend's own products, which are much faster.
void substitute_in_halves(Backend& backend, MatrixMethod method, const Tensor& a, const Tensor& x) {
  constexpr std::int64_t largest_whole = 32;
  const std::int64_t size = a.size(-1);
  if (size <= largest_whole || x.count() == 0)
    return apply_through_host(backend, method, {a, x}, {x});

  const auto half = [&](const Tensor& whole, int axis, int which) {
    const bool is_front = (which == 0) == (method == MatrixMethod::solve_lower);
    return is_front ? view::slice(whole, axis, 0, size / 2)
                    : view::slice(whole, axis, size / 2, size - size / 2);
  };
  const auto block = [&](int row, int column) { return half(half(a, -2, row), -1, column); };
  static const Formula subtract = [](Value b, Value known) { return b - known; };
  const Tensor first = half(x, -2, 0);
  const Tensor second = half(x, -2, 1);
  substitute_in_halves(backend, method, block(0, 0), first);
  const Tensor known = backend.empty(second.shape(), x.dtype());
  matmul(backend, block(1, 0), first, known);
  run(backend, subtract, {second, known}, {second});
  substitute_in_halves(backend, method, block(1, 1), second);
}

}  // namespace

void Backend::linear_algebra(MatrixMethod method, List<Operand> inputs, List<Destination> outputs) {
  if (method != MatrixMethod::solve_lower && method != MatrixMethod::solve_upper)
    return apply_through_host(*this, method, inputs, outputs);
  const Tensor& b = *inputs[1].tensor();
  const Tensor x = empty(b.shape(), compute_dtype(b.dtype()));
  copy(*this, b, x);
  substitute_in_halves(*this, method, *inputs[0].tensor(), x);
  copy(*this, x, outputs[0]);
}

}  // namespace spool
