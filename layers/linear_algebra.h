#pragma once

// Each function takes matrices in the last two axes, and any batch axes before them. The error for
// a matrix that is singular or not positive definite says where in the batch it is.

#include "spool/core/tensor/tensor.h"

namespace spool {

/// For `cholesky` and `cholesky_solve`.
struct CholeskyOptions {
  bool upper = false;  ///< the factor is the upper triangular L^T
};
/// The lower triangular L with a = L L^T, for a positive definite `a`. A matrix that is not
/// symmetric counts as the mean of itself and its transpose.
Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});
/// The x with a x = b, given the `cholesky` factor of a. `b` is [..., N, M] or [N].
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options = {});

/// The x with a x = b, for `a` [..., N, N] and `b` [..., N, M]. Batch axes broadcast. A `b` of the
/// shape [N], or of the shape of `a` without its last axis, holds vectors.
Tensor solve(const Tensor& a, const Tensor& b);

/// For `solve_triangular`.
struct TriangularOptions {
  bool upper = false;          ///< which triangle to read; the other counts as zeros
  bool unitriangular = false;  ///< the diagonal counts as ones
};
/// The x with a x = b, for a triangular `a` [..., N, N] and `b` [..., N, M] or [N].
Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options);

/// The inverse of each matrix. `solve` is faster and more exact than a product with it.
Tensor inverse(const Tensor& a);

/// A determinant, as sign * exp(logabsdet).
struct LogDeterminant {
  Tensor sign;       ///< 1 or -1, or 0 for a singular matrix
  Tensor logabsdet;  ///< -infinity for a singular matrix, whose gradient is then an error
};
/// The determinant of each matrix, in a form that does not overflow.
LogDeterminant slogdet(const Tensor& a);

/// a = q r, for `a` [..., M, N] and K the smaller of M and N.
struct QrFactors {
  Tensor q;  ///< [..., M, K], with orthonormal columns
  Tensor r;  ///< [..., K, N], upper triangular
};
/// The reduced QR decomposition. Its gradient needs the first K columns to be independent.
QrFactors qr(const Tensor& a);

/// a = eigenvectors diag(eigenvalues) eigenvectors^T
struct Eigensystem {
  Tensor eigenvalues;   ///< [..., N], from the least
  Tensor eigenvectors;  ///< [..., N, N]: a column for each, whose largest element is positive
};
/// The eigenvalues and eigenvectors of a symmetric matrix. One that is not symmetric counts as the
/// mean of itself and its transpose. The vectors have a finite gradient only if the values differ.
Eigensystem eigh(const Tensor& a);

/// a = u diag(s) vh, for `a` [..., M, N] and K the smaller of M and N.
struct SvdFactors {
  Tensor u;   ///< [..., M, K], with orthonormal columns whose largest elements are positive
  Tensor s;   ///< [..., K], from the greatest
  Tensor vh;  ///< [..., K, N], with orthonormal rows
};
/// The reduced singular value decomposition, which is PyTorch's with `full_matrices=False`. The
/// vectors have a finite gradient only if the values differ and, unless M = N, none is 0.
SvdFactors svd(const Tensor& a);

}  // namespace spool
