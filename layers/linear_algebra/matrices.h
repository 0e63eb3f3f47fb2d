#pragma once

// What the layers of linear algebra share. Their backward passes call layers, not the backend, so
// that those passes have derivatives in turn.

#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/linear.h"
#include "spool/layers/linear_algebra.h"
#include "spool/layers/shape.h"

namespace spool::detail::matrices {

/// Refuses input `n` unless it is [..., N, N].
inline void expect_square(const Inference& c, int n = 0) {
  c.expect_rank(n, 2, max_rank, "[..., N, N]");
  if (c.input(n).size(-2) != c.input(n).size(-1))
    fail("the matrices must be square, not {}", c.input(n).shape());
}

/// The first input, after stating that its matrices are square.
inline Shape& square_input(Solving& c) {
  Shape& a = c.input(0, 2);
  c.same(a[-2], a[-1]);
  return a;
}

/// For `infer`: refuses all but [..., M, N], and returns the smaller of M and N.
inline std::int64_t shorter_side(const Inference& c) {
  c.expect_rank(0, 2, max_rank, "[..., M, N]");
  return std::min(c.input().size(-2), c.input().size(-1));
}

/// Gradients are worked out in f32 for the half types.
inline Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? cast(x, DType::f32) : x; }

/// The row numbers [M, 1] and the column numbers [N] of these matrices. Comparing the two gives a
/// triangle or the diagonal. They are real, since formulas compare those fastest.
inline Tensor row_numbers(const Tensor& x) {
  return unsqueeze(arange(x.size(-2), {compute_dtype(x.dtype()), x.device()}), -1);
}
inline Tensor column_numbers(const Tensor& x) {
  return arange(x.size(-1), {compute_dtype(x.dtype()), x.device()});
}
inline Tensor is_diagonal(const Tensor& x) { return row_numbers(x) == column_numbers(x); }
inline Tensor is_lower(const Tensor& x) { return row_numbers(x) >= column_numbers(x); }

/// Writes the mean of `x` and its transpose.
inline void symmetrize(const Context& c, const Tensor& x, Destination target) {
  static const Formula halfway = [](Value a, Value b) { return 0.5 * a + 0.5 * b; };
  c.run(halfway, {x, view::transpose(x)}, {target});
}

/// That of the input, in its compute dtype.
inline Tensor symmetric_input(const Forward& c) {
  Tensor result = c.backend().empty(c.input().shape(), compute_dtype(c.input().dtype()));
  symmetrize(c, c.input(), result);
  return result;
}

}  // namespace spool::detail::matrices
