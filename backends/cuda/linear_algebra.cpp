// Large matrices are factored by cuSOLVER, in f64 as on the host. Any that it cannot take go to the
// backend's default form, so errors and special values have one source.

#include <algorithm>
#include <limits>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {

/// The factorizations of one batch. Each returns false, with no output written, if a matrix fails.
class Factorizer {
 public:
  Factorizer(CudaBackend& backend, const Tensor& a)
      : backend_(backend),
        batch_(a.shape().before(-2)),
        a_(by_columns(a)),
        rows_(static_cast<int>(a.size(-2))),
        columns_(static_cast<int>(a.size(-1))),
        side_(std::min(rows_, columns_)) {}

  /// Whether every matrix is finite, and so far from the ends of f64 that its squares are too.
  bool is_in_range() const {
    static const Formula largest = [](Value x) { return max(abs(x)); };
    const Tensor sizes = backend_.empty({batch_.count(), 1}, DType::f64);
    run(backend_, largest, {view::reshape(view::transpose(a_), {batch_.count(), rows_ * columns_})},
        {sizes}, {.along = -1});
    return std::ranges::all_of(on_host<double>(sizes),
                               [](double size) { return size > 1e-100 && size < 1e100; });
  }

  bool cholesky(Destination l) {
    const auto lower = CUBLAS_FILL_MODE_LOWER;
    int size = 0;
    check(cusolverDnDpotrf_bufferSize(solver(), lower, side_, at(a_), side_, &size), "plan");
    const bool succeeds = for_each_matrix(size, [&](Integer n, double* work, int* info) {
      return cusolverDnDpotrf(solver(), lower, side_, at(a_, n), side_, work, size, info);
    });
    if (succeeds) copy_lower_triangle(a_, l);
    return succeeds;
  }

  bool solve(const Tensor& b, Destination x) {
    const Tensor pivots = factor_with_pivots();
    if (!pivots.defined()) return false;
    const Tensor solution = by_columns(b);
    const bool succeeds = for_each_matrix(0, [&](Integer n, double*, int* info) {
      return cusolverDnDgetrs(solver(), CUBLAS_OP_N, side_, static_cast<int>(b.size(-1)), at(a_, n),
                              side_, at<int>(pivots, n), at(solution, n), side_, info);
    });
    if (succeeds) copy(backend_, solution, x);
    return succeeds;
  }

  bool slogdet(Destination sign, Destination logarithm) {
    static const Formula from_diagonal = [](Value x, Value pivot) {
      const Value is_swapped = pivot != index_in_row() + 1;  // pivots count from 1
      const Value flips = sum(select(is_swapped, 1.0, 0.0) + select(x < 0, 1.0, 0.0));
      return Values{select(flips == 2 * floor(flips / 2), 1.0, -1.0), sum(log(abs(x)))};
    };
    const Tensor pivots = factor_with_pivots();
    if (!pivots.defined()) return false;
    const Tensor elements = view::reshape(view::transpose(a_), sized({side_ * side_}));
    run(backend_, from_diagonal, {view::slice(elements, -1, 0, side_, side_ + 1), pivots},
        {sign.with(view::unsqueeze(sign.tensor(), -1)),
         logarithm.with(view::unsqueeze(logarithm.tensor(), -1))},
        {.along = -1});
    return true;
  }

  bool qr(Destination q, Destination r) {
    const Tensor scales = backend_.empty(sized({side_}), DType::f64);
    int size = 0;
    check(cusolverDnDgeqrf_bufferSize(solver(), rows_, columns_, at(a_), rows_, &size), "plan");
    const auto reflect = [&](Integer n, double* work, int* info) {
      return cusolverDnDgeqrf(solver(), rows_, columns_, at(a_, n), rows_, at(scales, n), work,
                              size, info);
    };
    if (!for_each_matrix(size, reflect)) return false;

    // r is on and above the diagonal, and the reflections whose product is q are below it.
    const Tensor product = by_columns(view::slice(a_, -1, 0, side_));
    check(cusolverDnDorgqr_bufferSize(solver(), rows_, side_, side_, at(product), rows_, at(scales),
                                      &size),
          "plan");
    const auto multiply = [&](Integer n, double* work, int* info) {
      return cusolverDnDorgqr(solver(), rows_, side_, side_, at(product, n), rows_, at(scales, n),
                              work, size, info);
    };
    if (!for_each_matrix(size, multiply)) return false;
    copy(backend_, product, q);
    copy_lower_triangle(view::transpose(view::slice(a_, -2, 0, side_)),
                        r.with(view::transpose(r.tensor())));
    return true;
  }

  bool eigh(Destination values, Destination vectors) {
    const auto job = CUSOLVER_EIG_MODE_VECTOR;
    const auto lower = CUBLAS_FILL_MODE_LOWER;
    const Tensor w = backend_.empty(sized({side_}), DType::f64);
    int size = 0;
    check(cusolverDnDsyevd_bufferSize(solver(), job, lower, side_, at(a_), side_, at(w), &size),
          "plan");
    const auto decompose = [&](Integer n, double* work, int* info) {
      return cusolverDnDsyevd(solver(), job, lower, side_, at(a_, n), side_, at(w, n), work, size,
                              info);
    };
    if (!for_each_matrix(size, decompose)) return false;
    copy(backend_, w, values);
    copy_with_signs(a_, a_, vectors);
    return true;
  }

  bool svd(Destination u, Destination s, Destination vh) {
    // cuSOLVER takes no wide matrix. The transpose of one has the same factors, exchanged.
    const bool is_wide = rows_ < columns_;
    const Tensor tall = is_wide ? by_columns(view::transpose(a_)) : a_;
    const int length = std::max(rows_, columns_);
    const Tensor left = matrices(length, side_);
    const Tensor right = matrices(side_, side_);
    const Tensor values = backend_.empty(sized({side_}), DType::f64);
    int size = 0;
    check(cusolverDnDgesvd_bufferSize(solver(), length, side_, &size), "plan");
    const auto decompose = [&](Integer n, double* work, int* info) {
      return cusolverDnDgesvd(solver(), 'S', 'S', length, side_, at(tall, n), length, at(values, n),
                              at(left, n), length, at(right, n), side_, work, size, nullptr, info);
    };
    if (!for_each_matrix(size, decompose)) return false;
    const Tensor first = is_wide ? view::transpose(right) : left;
    copy_with_signs(first, first, u);
    copy(backend_, values, s);
    copy_with_signs(is_wide ? left : view::transpose(right), first,
                    vh.with(view::transpose(vh.tensor())));
    return true;
  }

  /// Of the last routine. It tells a full device from a matrix that fails.
  cusolverStatus_t status() const { return status_; }

 private:
  cusolverDnHandle_t solver() const {
    backend_.stream_.select();
    if (!backend_.solver_) {
      cusolverDnHandle_t handle = nullptr;
      check(with_room(allocator_of(backend_), [&] { return cusolverDnCreate(&handle); }), "start");
      decltype(backend_.solver_) owner(handle);
      // Linear algebra is never captured, so the stream stays the same.
      check(cusolverDnSetStream(handle, backend_.stream_.handle()), "take a stream");
#if CUDART_VERSION >= 12020  // older ones have no such choice
      check(cusolverDnSetDeterministicMode(handle, CUSOLVER_DETERMINISTIC_RESULTS), "repeat");
#endif
      backend_.solver_ = std::move(owner);
    }
    return backend_.solver_.get();
  }

  /// The batch's shape, followed by these sizes.
  Shape sized(std::initializer_list<int> sizes) const {
    Shape shape = batch_;
    for (const int size : sizes) shape = shape.inserted(-1, size);
    return shape;
  }

  /// A batch whose matrices lie column after column, as cuSOLVER wants them.
  Tensor matrices(int rows, int columns) const {
    return view::transpose(backend_.empty(sized({columns, rows}), DType::f64));
  }

  Tensor by_columns(const Tensor& x) const {
    Tensor result = matrices(static_cast<int>(x.size(-2)), static_cast<int>(x.size(-1)));
    copy(backend_, x, result);
    return result;
  }

  /// Where item `n` of the batch starts.
  template <class T = double>
  T* at(const Tensor& x, Integer n = 0) const {
    return data_of<T>(x) + n * (x.count() / batch_.count());
  }

  template <class T>
  std::vector<T> on_host(const Tensor& x) const {
    std::vector<T> values(x.count());
    backend_.copy_to_host(x, values.data());
    return values;
  }

  /// Queues `routine(n, workspace, info)` for each matrix, and waits to see if all succeed.
  template <class Enqueue>
  bool for_each_matrix(int workspace_size, const Enqueue& routine) const {
    const Tensor workspace = backend_.empty({std::max(workspace_size, 1)}, DType::f64);
    const Tensor infos = backend_.empty({batch_.count()}, DType::i32);
    copy(backend_, 0, infos);
    for (Integer n = 0; n < batch_.count(); ++n) {
      status_ = routine(n, at(workspace), at<int>(infos, n));
      if (is_out_of_memory(status_)) return false;
      check(status_, "factor a matrix");
    }
    return std::ranges::all_of(on_host<int>(infos), [](int info) { return info == 0; });
  }

  /// Turns each matrix into its LU factors. The pivots are undefined if one is singular.
  Tensor factor_with_pivots() const {
    const Tensor pivots = backend_.empty(sized({side_}), DType::i32);
    int size = 0;
    check(cusolverDnDgetrf_bufferSize(solver(), side_, side_, at(a_), side_, &size), "plan");
    const auto factor = [&](Integer n, double* work, int* info) {
      return cusolverDnDgetrf(solver(), side_, side_, at(a_, n), side_, work, at<int>(pivots, n),
                              info);
    };
    return for_each_matrix(size, factor) ? pivots : Tensor();
  }

  void copy_lower_triangle(const Tensor& x, Destination y) const {
    static const Formula number = [] { return index_in_row(); };
    static const Formula keep = [](Value v, Value row) {
      return select(row >= index_in_row(), v, 0);
    };
    const Tensor rows = backend_.empty({x.size(-2)}, DType::i64);
    run(backend_, number, {}, {rows});
    run(backend_, keep, {x, view::unsqueeze(rows, -1)}, {y}, {.along = -1});
  }

  /// Negates each column of `x` for which the largest element in that of `guide` is negative.
  void copy_with_signs(const Tensor& x, const Tensor& guide, Destination y) const {
    static const Formula sign = [](Value v) { return select(max(v) < -min(v), -1.0, 1.0); };
    static const Formula product = [](Value v, Value factor) { return v * factor; };
    const Tensor signs = matrices(1, side_);
    run(backend_, sign, {guide}, {signs}, {.along = -2});
    run(backend_, product, {x, signs}, {y});
  }

  CudaBackend& backend_;
  Shape batch_;
  Tensor a_;  // a copy, which cuSOLVER overwrites
  int rows_;
  int columns_;
  int side_;  // the shorter one
  mutable cusolverStatus_t status_ = CUSOLVER_STATUS_SUCCESS;
};

void CudaBackend::linear_algebra(MatrixMethod method, List<Operand> inputs,
                                 List<Destination> outputs) {
  // cuSOLVER takes one matrix at a time, in several launches, which small ones do not repay.
  constexpr Integer smallest_side = 64;
  const Tensor& a = *inputs[0].tensor();
  const Tensor& last = *inputs.back().tensor();
  const auto factor = [&](Factorizer& factorizer) {
    switch (method) {
      case MatrixMethod::cholesky: return factorizer.cholesky(outputs[0]);
      case MatrixMethod::solve: return factorizer.solve(last, outputs[0]);
      case MatrixMethod::slogdet: return factorizer.slogdet(outputs[0], outputs[1]);
      case MatrixMethod::qr: return factorizer.qr(outputs[0], outputs[1]);
      case MatrixMethod::eigh: return factorizer.eigh(outputs[0], outputs[1]);
      default: return factorizer.svd(outputs[0], outputs[1], outputs[2]);
    }
  };
  const auto refusal_of_solver = [&]() -> std::string_view {
    // The default form solves with a triangle by this backend's products.
    if (method == MatrixMethod::solve_lower || method == MatrixMethod::solve_upper)
      return "the matrix is a triangle";
    if (std::min(a.size(-2), a.size(-1)) < smallest_side || last.count() == 0)
      return "the matrices are small";
    // cuSOLVER counts its workspace in an int.
    if (a.size(-2) * std::max(a.size(-1), last.size(-1)) > std::numeric_limits<int>::max() / 8)
      return "the matrices are too large";
    bool is_factored = false;
    // Each try needs a new copy of the matrices, since cuSOLVER overwrites them.
    const auto try_once = [&] {
      Factorizer factorizer(*this, a);
      is_factored = factorizer.is_in_range() && factor(factorizer);
      return factorizer.status();
    };
    check(stream_.again_if_full(try_once), "factor a matrix");
    return is_factored ? "" : "cuSOLVER cannot take one of the matrices";
  };
  const std::string_view refusal = refusal_of_solver();
  note_use("linear_algebra", "cuSOLVER", refusal);
  if (!refusal.empty()) Backend::linear_algebra(method, inputs, outputs);
}

}  // namespace spool::detail::cuda
