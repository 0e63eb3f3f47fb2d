// The only file that includes Eigen. It works in f64 alone, which halves the time to compile it.

#include "spool/core/backend/eigen/host_matrices.h"

#include <algorithm>
#include <cmath>
#include <utility>

// A program may use Eigen too, with other flags. Under another name, Spool's copy of a function is
// never linked in place of the program's, nor the other way round.
#define Eigen spool_eigen
// Block sizes decide the order of sums, so they must not follow the processor's caches.
#define EIGEN_NO_CPUID
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_MPL2_ONLY
#define EIGEN_NO_DEBUG
// GCC warns of vector instructions that it inlines, even from a system header.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>

namespace spool::detail {
namespace {

using Matrix = Eigen::MatrixXd;
using Results = std::span<const HostMatrix>;

Eigen::Map<Matrix> mapped(const HostMatrix& matrix) {
  return {matrix.values, matrix.rows, matrix.columns};
}

/// Which way a vector points is arbitrary, so it is chosen to make its largest element positive.
double sign_of_largest(const Matrix& vectors, Eigen::Index column) {
  Eigen::Index row = 0;
  vectors.col(column).cwiseAbs().maxCoeff(&row);
  return vectors(row, column) < 0 ? -1 : 1;
}

std::string_view cholesky(const Matrix& a, Results results) {
  if (!a.allFinite()) return "has values that are not finite";
  const Eigen::LLT<Matrix> factored(a);
  if (factored.info() != Eigen::Success) return "is not positive definite";
  mapped(results[0]) = factored.matrixL();
  return {};
}

template <Eigen::UpLoType Triangle>
bool substitute(const Matrix& a, Matrix& x) {
  if ((a.diagonal().array() == 0).any()) return false;
  if (x.size() > 0) a.triangularView<Triangle>().solveInPlace(x);
  return true;
}

std::string_view solve(MatrixMethod method, const Matrix& a, Matrix x, Results results) {
  bool is_regular = false;
  if (method == MatrixMethod::solve) {
    const Eigen::PartialPivLU<Matrix> factored(a);
    if (x.size() > 0) {
      x = factored.permutationP() * x;
      factored.matrixLU().triangularView<Eigen::UnitLower>().solveInPlace(x);
    }
    is_regular = substitute<Eigen::Upper>(factored.matrixLU(), x);
  } else {
    is_regular = method == MatrixMethod::solve_lower ? substitute<Eigen::Lower>(a, x)
                                                     : substitute<Eigen::Upper>(a, x);
  }
  mapped(results[0]) = x;
  return is_regular ? "" : "is singular";
}

std::string_view slogdet(const Matrix& a, Results results) {
  const Eigen::PartialPivLU<Matrix> factored(a);
  auto sign = static_cast<double>(factored.permutationP().determinant());
  double logarithm = 0;
  for (Eigen::Index n = 0; n < a.rows(); ++n) {
    const double pivot = factored.matrixLU()(n, n);
    sign *= std::isnan(pivot) ? pivot : (pivot > 0) - (pivot < 0);
    logarithm += std::log(std::abs(pivot));
  }
  *results[0].values = sign;
  *results[1].values = logarithm;
  return {};
}

/// A power of two near the largest element. Dividing by it is exact, and keeps squares in range.
double scale_of(double largest) {
  return std::isnormal(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
}

std::pair<Matrix, Matrix> reduced_qr(Matrix a) {
  // Scaling a column changes only that column of r.
  Eigen::VectorXd scales(a.cols());
  for (Eigen::Index n = 0; n < a.cols(); ++n) {
    scales[n] = scale_of(a.col(n).cwiseAbs().maxCoeff());
    a.col(n) /= scales[n];
  }
  const Eigen::HouseholderQR<Matrix> factored(a);
  Matrix q = Matrix::Identity(a.rows(), std::min(a.rows(), a.cols()));
  factored.householderQ().applyThisOnTheLeft(q);
  Matrix r = factored.matrixQR().topRows(q.cols()).triangularView<Eigen::Upper>();
  for (Eigen::Index n = 0; n < a.cols(); ++n) r.col(n) *= scales[n];
  return {std::move(q), std::move(r)};
}

std::string_view qr(const Matrix& a, Results results) {
  const auto [q, r] = reduced_qr(a);
  mapped(results[0]) = q;
  mapped(results[1]) = r;
  return {};
}

std::string_view eigh(const Matrix& a, Results results) {
  if (!a.allFinite()) return "has values that are not finite";
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(a);
  if (solver.info() != Eigen::Success) return "has eigenvalues that could not be found";
  mapped(results[0]) = solver.eigenvalues();
  const Matrix& vectors = solver.eigenvectors();
  for (Eigen::Index n = 0; n < a.rows(); ++n)
    mapped(results[1]).col(n) = sign_of_largest(vectors, n) * vectors.col(n);
  return {};
}

// Jacobi's method is the most exact, but needs many sweeps. So the matrix is first turned by the
// eigenvectors of its square, after which the r of its QR decomposition is nearly diagonal. Eigen's
// faster BDCSVD would more than double the time to compile this file.
std::string_view svd(const Matrix& a, Results results) {
  if (!a.allFinite()) return "has values that are not finite";
  const bool is_wide = a.rows() < a.cols();
  const double scale = scale_of(a.cwiseAbs().maxCoeff());
  Matrix tall = a / scale;
  Matrix wide = tall.transpose();
  if (is_wide) tall.swap(wide);
  const Eigen::SelfAdjointEigenSolver<Matrix> square(Matrix(wide * tall));
  const Matrix turn = square.eigenvectors().rowwise().reverse();
  const auto [q, r] = reduced_qr(tall * turn);
  const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> solver(
      r, Eigen::ComputeFullU | Eigen::ComputeFullV);
  if (solver.info() != Eigen::Success) return "has singular values that could not be found";

  Matrix u = q * solver.matrixU();
  Matrix v = turn * solver.matrixV();
  if (is_wide) u.swap(v);
  mapped(results[1]) = scale * solver.singularValues();
  for (Eigen::Index n = 0; n < u.cols(); ++n) {
    const double sign = sign_of_largest(u, n);
    mapped(results[0]).col(n) = sign * u.col(n);
    mapped(results[2]).row(n) = sign * v.col(n).transpose();
  }
  return {};
}

}  // namespace

std::string_view apply_on_host(MatrixMethod method, std::span<const HostMatrix> inputs,
                               std::span<const HostMatrix> outputs) {
  if (inputs[0].rows == 0 || inputs[0].columns == 0) {
    if (method != MatrixMethod::slogdet) return {};  // no other has any element to fill
    *outputs[0].values = 1;
    *outputs[1].values = 0;
    return {};
  }
  // A copy is always aligned alike, so its sums do not depend on its place in the batch.
  const Matrix a = mapped(inputs[0]);
  switch (method) {
    case MatrixMethod::cholesky: return cholesky(a, outputs);
    case MatrixMethod::slogdet: return slogdet(a, outputs);
    case MatrixMethod::qr: return qr(a, outputs);
    case MatrixMethod::eigh: return eigh(a, outputs);
    case MatrixMethod::svd: return svd(a, outputs);
    default: return solve(method, a, mapped(inputs[1]), outputs);
  }
}

}  // namespace spool::detail
