#pragma once

#include <cstdint>

namespace spool {

/// What `Backend::linear_algebra` is to do with each matrix. The comments give its inputs and
/// outputs in order, without their leading axes. K is the smaller of M and N.
enum class MatrixMethod : std::uint8_t {
  cholesky,     ///< a [N, N] -> lower factor [N, N]; it reads the lower triangle
  solve,        ///< a [N, N], b [N, M] -> x [N, M]
  solve_lower,  ///< the same, for the lower triangle of a
  solve_upper,  ///< the same, for the upper triangle of a
  slogdet,      ///< a [N, N] -> the determinant's sign [], the logarithm of its size []
  qr,           ///< a [M, N] -> q [M, K], r [K, N]
  eigh,         ///< a [N, N] -> rising values [N], vectors [N, N]; it reads the lower triangle
  svd,          ///< a [M, N] -> u [M, K], falling values [K], vh [K, N]
};

}  // namespace spool
