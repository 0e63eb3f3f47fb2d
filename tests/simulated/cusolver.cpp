// cuSOLVER's dense routines in f64, with LAPACK's formats, by the plainest methods.

#include <cusolverDn.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};

namespace dense {
namespace {

long factorizations = 0;

/// It lies column after column.
struct Matrix {
  double* values;
  int rows;
  int columns;
  int leading = rows;

  double& operator()(int row, int column = 0) const { return values[column * leading + row]; }
};

/// What every routine asks for.
constexpr int workspace_size = 100;

cusolverStatus_t plan(int* size) {
  *size = workspace_size;
  return CUSOLVER_STATUS_SUCCESS;
}

/// Queues `compute`, which uses these matrices and returns the value of `info`.
cusolverStatus_t queue(cusolverDnHandle_t handle, const std::vector<Matrix>& used, int* info,
                       const std::function<int()>& compute) {
  if (breaks_capture()) return CUSOLVER_STATUS_EXECUTION_FAILED;
  if (std::ranges::any_of(used, [](const Matrix& x) { return x.leading < x.rows; }))
    return CUSOLVER_STATUS_INVALID_VALUE;
  const auto work = [=] {
    const Locked device;
    for (const Matrix& x : used) {
      if (!device->reach(x.values, sizeof(double) * x.leading * x.columns))
        return cudaErrorIllegalAddress;
    }
    if (!device->reach(info, sizeof *info)) return cudaErrorIllegalAddress;
    ++factorizations;
    *info = compute();
    return cudaSuccess;
  };
  if (!library_has_room()) return CUSOLVER_STATUS_ALLOC_FAILED;
  return Locked()->enqueue(handle->stream, work) == cudaSuccess ? CUSOLVER_STATUS_SUCCESS
                                                                : CUSOLVER_STATUS_EXECUTION_FAILED;
}

int cholesky(Matrix a) {
  for (int k = 0; k < a.rows; ++k) {
    for (int i = k; i < a.rows; ++i) {
      for (int j = 0; j < k; ++j) a(i, k) -= a(i, j) * a(k, j);
      if (i == k && !(a(k, k) > 0)) return k + 1;
      a(i, k) = i == k ? std::sqrt(a(k, k)) : a(i, k) / a(k, k);
    }
  }
  return 0;
}

int eliminate(Matrix a, int* pivots) {
  for (int k = 0; k < a.rows; ++k) {
    int best = k;
    for (int i = k; i < a.rows; ++i) best = std::abs(a(i, k)) > std::abs(a(best, k)) ? i : best;
    pivots[k] = best + 1;
    if (a(best, k) == 0) return k + 1;
    for (int j = 0; j < a.rows; ++j) std::swap(a(k, j), a(best, j));
    for (int i = k + 1; i < a.rows; ++i) {
      a(i, k) /= a(k, k);
      for (int j = k + 1; j < a.rows; ++j) a(i, j) -= a(i, k) * a(k, j);
    }
  }
  return 0;
}

void substitute(Matrix a, const int* pivots, Matrix b) {
  for (int j = 0; j < b.columns; ++j) {
    for (int k = 0; k < a.rows; ++k) std::swap(b(k, j), b(pivots[k] - 1, j));
    for (int k = 0; k < a.rows; ++k) {
      for (int i = k + 1; i < a.rows; ++i) b(i, j) -= a(i, k) * b(k, j);
    }
    for (int k = a.rows - 1; k >= 0; --k) {
      b(k, j) /= a(k, k);
      for (int i = 0; i < k; ++i) b(i, j) -= a(i, k) * b(k, j);
    }
  }
}

/// Applies 1 - tau v v^T to the columns after `k`, where v is 1 and then what is below a(k, k).
void reflect(Matrix a, int k, double tau) {
  for (int j = k + 1; j < a.columns; ++j) {
    double dot = a(k, j);
    for (int i = k + 1; i < a.rows; ++i) dot += a(i, k) * a(i, j);
    a(k, j) -= tau * dot;
    for (int i = k + 1; i < a.rows; ++i) a(i, j) -= tau * dot * a(i, k);
  }
}

double dot(Matrix a, int p, int q, int first_row = 0) {
  return std::inner_product(&a(first_row, p), &a(a.rows, p), &a(first_row, q), 0.0);
}

void householder(Matrix a, double* tau) {
  for (int k = 0; k < std::min(a.rows, a.columns); ++k) {
    tau[k] = 0;
    if (dot(a, k, k, k + 1) == 0) continue;
    const double beta = -std::copysign(std::sqrt(dot(a, k, k, k)), a(k, k));
    tau[k] = (beta - a(k, k)) / beta;
    for (int i = k + 1; i < a.rows; ++i) a(i, k) /= a(k, k) - beta;
    a(k, k) = beta;
    reflect(a, k, tau[k]);
  }
}

void multiply_reflections(Matrix a, const double* tau) {
  for (int k = a.columns - 1; k >= 0; --k) {
    reflect(a, k, tau[k]);
    for (int i = 0; i < a.rows; ++i) a(i, k) = i < k ? 0 : i == k ? 1 - tau[k] : -tau[k] * a(i, k);
  }
}

/// Rotates pairs of columns of `a`, and the same of `v`, until they are orthogonal.
bool orthogonalize(Matrix a, Matrix v) {
  for (int sweep = 0; sweep < 50; ++sweep) {
    bool is_done = true;
    for (int p = 0; p < a.columns; ++p) {
      for (int q = 0; q < p; ++q) {
        const double pp = dot(a, p, p), qq = dot(a, q, q), pq = dot(a, p, q);
        if (std::abs(pq) <= 1e-15 * std::sqrt(pp * qq)) continue;
        is_done = false;
        const double angle = 0.5 * std::atan(2 * pq / (pp - qq));
        const double cosine = std::cos(angle), sine = std::sin(angle);
        for (const Matrix& x : {a, v}) {
          for (int i = 0; i < x.rows; ++i) {
            const double turned = cosine * x(i, p) + sine * x(i, q);
            x(i, q) = cosine * x(i, q) - sine * x(i, p);
            x(i, p) = turned;
          }
        }
      }
    }
    if (is_done) return true;
  }
  return false;
}

int svd(Matrix a, double* s, Matrix u, Matrix vt) {
  std::vector<double> turns(a.columns * a.columns);
  const Matrix v{turns.data(), a.columns, a.columns};
  for (int k = 0; k < a.columns; ++k) v(k, k) = 1;
  if (!orthogonalize(a, v)) return 1;
  std::vector<int> order(a.columns);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int k) { return -dot(a, k, k); });
  for (int k = 0; k < a.columns; ++k) {
    s[k] = std::sqrt(dot(a, order[k], order[k]));
    if (s[k] == 0) return 1;
    for (int i = 0; i < a.rows; ++i) u(i, k) = a(i, order[k]) / s[k];
    for (int i = 0; i < a.columns; ++i) vt(k, i) = v(i, order[k]);
  }
  return 0;
}

/// With a large enough shift, shift - a is positive definite, and its SVD is the answer.
int eigh(Matrix a, double* w) {
  const int n = a.rows;
  std::vector<double> scratch(2 * n * n);
  const Matrix shifted{scratch.data(), n, n};
  double shift = 0;
  for (int j = 0; j < n; ++j) {
    for (int i = j; i < n; ++i) shifted(i, j) = shifted(j, i) = -a(i, j);
    shift = std::max(shift, 2 * std::sqrt(n * dot(shifted, j, j)));
  }
  for (int k = 0; k < n; ++k) shifted(k, k) += shift;
  const int info = svd(shifted, w, a, {&scratch[n * n], n, n});
  for (int k = 0; k < n; ++k) w[k] = shift - w[k];
  return info;
}

}  // namespace
}  // namespace dense

extern "C" long simulated_factorizations() { return dense::factorizations; }

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  if (breaks_capture()) return CUSOLVER_STATUS_NOT_INITIALIZED;
  if (!library_has_room()) return CUSOLVER_STATUS_ALLOC_FAILED;
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUSOLVER_STATUS_SUCCESS;
}

#if CUDART_VERSION >= 12020
cusolverStatus_t cusolverDnSetDeterministicMode(cusolverDnHandle_t /*handle*/,
                                                cusolverDeterministicMode_t /*mode*/) {
  return CUSOLVER_STATUS_SUCCESS;
}
#endif

cusolverStatus_t cusolverDnDpotrf_bufferSize(cusolverDnHandle_t, cublasFillMode_t, int, double*,
                                             int, int* Lwork) {
  return dense::plan(Lwork);
}
cusolverStatus_t cusolverDnDgetrf_bufferSize(cusolverDnHandle_t, int, int, double*, int,
                                             int* Lwork) {
  return dense::plan(Lwork);
}
cusolverStatus_t cusolverDnDgeqrf_bufferSize(cusolverDnHandle_t, int, int, double*, int,
                                             int* lwork) {
  return dense::plan(lwork);
}
cusolverStatus_t cusolverDnDorgqr_bufferSize(cusolverDnHandle_t, int, int, int, const double*, int,
                                             const double*, int* lwork) {
  return dense::plan(lwork);
}
cusolverStatus_t cusolverDnDsyevd_bufferSize(cusolverDnHandle_t, cusolverEigMode_t,
                                             cublasFillMode_t, int, const double*, int,
                                             const double*, int* lwork) {
  return dense::plan(lwork);
}
cusolverStatus_t cusolverDnDgesvd_bufferSize(cusolverDnHandle_t, int, int, int* lwork) {
  return dense::plan(lwork);
}

cusolverStatus_t cusolverDnDpotrf(cusolverDnHandle_t handle, cublasFillMode_t uplo, int n,
                                  double* A, int lda, double* Workspace, int Lwork, int* devInfo) {
  if (uplo != CUBLAS_FILL_MODE_LOWER) return CUSOLVER_STATUS_NOT_SUPPORTED;
  const dense::Matrix a{A, n, n, lda};
  return dense::queue(handle, {a, {Workspace, dense::workspace_size, 1, Lwork}}, devInfo,
                      [=] { return dense::cholesky(a); });
}

cusolverStatus_t cusolverDnDgetrf(cusolverDnHandle_t handle, int m, int n, double* A, int lda,
                                  double* Workspace, int* devIpiv, int* devInfo) {
  if (m != n) return CUSOLVER_STATUS_NOT_SUPPORTED;
  const dense::Matrix a{A, n, n, lda};
  return dense::queue(handle, {a, {Workspace, dense::workspace_size, 1}}, devInfo, [=] {
    return Locked()->reach(devIpiv, n * sizeof(int)) ? dense::eliminate(a, devIpiv) : -1;
  });
}

cusolverStatus_t cusolverDnDgetrs(cusolverDnHandle_t handle, cublasOperation_t trans, int n,
                                  int nrhs, const double* A, int lda, const int* devIpiv, double* B,
                                  int ldb, int* devInfo) {
  if (trans != CUBLAS_OP_N) return CUSOLVER_STATUS_NOT_SUPPORTED;
  const dense::Matrix a{const_cast<double*>(A), n, n, lda}, b{B, n, nrhs, ldb};
  return dense::queue(handle, {a, b}, devInfo, [=] {
    if (!Locked()->reach(devIpiv, n * sizeof(int))) return -1;
    dense::substitute(a, devIpiv, b);
    return 0;
  });
}

cusolverStatus_t cusolverDnDgeqrf(cusolverDnHandle_t handle, int m, int n, double* A, int lda,
                                  double* TAU, double* Workspace, int Lwork, int* devInfo) {
  const dense::Matrix a{A, m, n, lda}, workspace{Workspace, dense::workspace_size, 1, Lwork};
  return dense::queue(handle, {a, {TAU, std::min(m, n), 1}, workspace}, devInfo, [=] {
    dense::householder(a, TAU);
    return 0;
  });
}

cusolverStatus_t cusolverDnDorgqr(cusolverDnHandle_t handle, int m, int n, int k, double* A,
                                  int lda, const double* tau, double* work, int lwork, int* info) {
  if (m < n || n != k) return CUSOLVER_STATUS_INVALID_VALUE;
  const dense::Matrix a{A, m, n, lda}, workspace{work, dense::workspace_size, 1, lwork};
  return dense::queue(handle, {a, {const_cast<double*>(tau), k, 1}, workspace}, info, [=] {
    dense::multiply_reflections(a, tau);
    return 0;
  });
}

cusolverStatus_t cusolverDnDsyevd(cusolverDnHandle_t handle, cusolverEigMode_t jobz,
                                  cublasFillMode_t uplo, int n, double* A, int lda, double* W,
                                  double* work, int lwork, int* info) {
  if (jobz != CUSOLVER_EIG_MODE_VECTOR || uplo != CUBLAS_FILL_MODE_LOWER)
    return CUSOLVER_STATUS_NOT_SUPPORTED;
  const dense::Matrix a{A, n, n, lda}, workspace{work, dense::workspace_size, 1, lwork};
  return dense::queue(handle, {a, {W, n, 1}, workspace}, info, [=] { return dense::eigh(a, W); });
}

// It destroys `A`.
cusolverStatus_t cusolverDnDgesvd(cusolverDnHandle_t handle, signed char jobu, signed char jobvt,
                                  int m, int n, double* A, int lda, double* S, double* U, int ldu,
                                  double* VT, int ldvt, double* work, int lwork, double* /*rwork*/,
                                  int* info) {
  if (m < n || jobu != 'S' || jobvt != 'S') return CUSOLVER_STATUS_NOT_SUPPORTED;
  const dense::Matrix a{A, m, n, lda}, u{U, m, n, ldu}, vt{VT, n, n, ldvt};
  return dense::queue(handle, {a, {S, n, 1}, u, vt, {work, dense::workspace_size, 1, lwork}}, info,
                      [=] { return dense::svd(a, S, u, vt); });
}
