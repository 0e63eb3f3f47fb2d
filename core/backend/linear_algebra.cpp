// The default form of `Backend::linear_algebra`: the matrices go to the host, and to Eigen there.

#include <array>
#include <cmath>
#include <vector>

#include "spool/core/backend/backend.h"
#include "spool/core/backend/eigen/host_matrices.h"
#include "spool/core/backend/run.h"
#include "spool/core/backend/staging.h"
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

// A large triangle is two smaller ones and a rectangle. Cutting it so leaves only small blocks to
// Eigen, and nearly all the work to the backend's own products, which are many times faster.
constexpr std::int64_t largest_block = 32;

/// The first or the second half of `x` along `axis`.
Tensor half_of(const Tensor& x, int axis, int which) {
  const std::int64_t first = x.size(axis) / 2;
  return which == 0 ? view::slice(x, axis, 0, first)
                    : view::slice(x, axis, first, x.size(axis) - first);
}

Tensor quarter_of(const Tensor& a, int row, int column) {
  return half_of(half_of(a, -2, row), -1, column);
}

Tensor negated(Backend& backend, const Tensor& x) {
  static const Formula negate = [](Value v) { return -v; };
  Tensor result =
      backend.empty(x.shape(), dense_strides(x.shape(), x.strides()), compute_dtype(x.dtype()));
  run(backend, negate, {x}, {result});
  return result;
}

/// The inverses of small triangles. A product with an inverse is less exact than substitution, by
/// up to the condition number, so this is undefined unless all of those are small.
Tensor safe_inverse(Backend& backend, MatrixMethod method, const Tensor& a) {
  constexpr double worst_condition = 256;
  const Shape batch = a.shape().before(-2);
  const std::int64_t size = a.size(-1);
  Tensor result = backend.empty(a.shape(), compute_dtype(a.dtype()));
  HostBatch triangles(a, batch.rank());
  HostBatch inverses(result, batch.rank());
  triangles.download(backend);
  const auto norm_of = [&](const detail::HostMatrix& triangle) {
    double most = 0;
    for (std::int64_t column = 0; column < size; ++column) {
      const bool is_lower = method == MatrixMethod::solve_lower;
      double sum = 0;
      for (std::int64_t row = is_lower ? column : 0; row < (is_lower ? size : column + 1); ++row)
        sum += std::abs(triangle.values[column * size + row]);
      if (std::isnan(sum) || sum > most) most = sum;
    }
    return most;
  };
  for (std::int64_t n = 0; n < batch.count(); ++n) {
    const std::array system = {triangles[n], inverses[n]};
    for (std::int64_t k = 0; k < size; ++k) system[1].values[k * (size + 1)] = 1;
    if (!detail::apply_on_host(method, system, std::span(system).last(1)).empty()) return {};
    const double length = norm_of(system[1]);
    const bool fits_f32 = length > 0x1p-60 && length < 0x1p60;
    if (!(fits_f32 && length * norm_of(system[0]) <= worst_condition)) return {};
  }
  inverses.upload(backend, Request::write);
  return result;
}

/// Fills `x` with the solution of a x = b for a triangular `a`, and uses up `b`.
void substitute(Backend& backend, MatrixMethod method, const Tensor& a, const Tensor& b,
                const Tensor& x) {
  if (a.size(-1) <= largest_block || x.count() == 0) {
    const bool has_many_columns = x.count() > 0 && x.size(-1) >= 2 * largest_block;
    const Tensor inverse = has_many_columns ? safe_inverse(backend, method, a) : Tensor();
    return inverse.defined() ? matmul(backend, inverse, b, x)
                             : apply_through_host(backend, method, {a, b}, {x});
  }
  const int early = method == MatrixMethod::solve_lower ? 0 : 1;
  const int late = 1 - early;
  const Tensor known = half_of(x, -2, early);
  const Tensor rest = half_of(b, -2, late);
  substitute(backend, method, quarter_of(a, early, early), half_of(b, -2, early), known);
  matmul(backend, negated(backend, quarter_of(a, late, early)), known, {rest, Request::add});
  substitute(backend, method, quarter_of(a, late, late), rest, half_of(x, -2, late));
}

/// Turns `a` into its Cholesky factor.
void factor_in_place(Backend& backend, const Tensor& a) {
  if (a.size(-1) <= largest_block || a.count() == 0)
    return apply_through_host(backend, MatrixMethod::cholesky, {a}, {a});
  const Tensor top = quarter_of(a, 0, 0);
  const Tensor below = quarter_of(a, 1, 0);
  const Tensor corner = quarter_of(a, 1, 1);
  factor_in_place(backend, top);
  // The factor below, as its transpose, solves top x = below^T.
  const Tensor b = backend.empty(view::transpose(below).shape(), a.dtype());
  const Tensor x = backend.empty_like(b);
  copy(backend, view::transpose(below), b);
  substitute(backend, MatrixMethod::solve_lower, top, b, x);
  copy(backend, view::transpose(x), below);
  copy(backend, 0, quarter_of(a, 0, 1));
  matmul(backend, negated(backend, below), x, {corner, Request::add});
  factor_in_place(backend, corner);
}

}  // namespace

void Backend::linear_algebra(MatrixMethod method, List<Operand> inputs, List<Destination> outputs) {
  const bool is_triangular =
      method == MatrixMethod::solve_lower || method == MatrixMethod::solve_upper;
  if (!is_triangular && method != MatrixMethod::cholesky)
    return apply_through_host(*this, method, inputs, outputs);

  const Tensor& given = *inputs.back().tensor();
  const DType dtype = compute_dtype(given.dtype());
  const auto fill = [&](const Tensor& result) {
    const Tensor work = is_triangular ? empty(given.shape(), dtype) : result;
    copy(*this, given, work);
    is_triangular ? substitute(*this, method, *inputs[0].tensor(), work, result)
                  : factor_in_place(*this, work);
  };
  detail::with_overwritten_output(*this, outputs[0], contiguous_strides(given.shape()), dtype,
                                  fill);
}

}  // namespace spool
