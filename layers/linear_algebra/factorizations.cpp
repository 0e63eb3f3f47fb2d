// Each gradient needs the factors to more bits than a half type has, so for those types backward
// factors the input again in f32.

#include "spool/layers/linear_algebra/matrices.h"

namespace spool {
namespace {

using namespace detail::matrices;

/// x - x^T
Tensor skew(const Tensor& x) { return x - transpose(x); }

/// Element (i, j) is values[j] + sign values[i], but 1 on the diagonal, so that it can divide.
Tensor pairs_of(const Tensor& values, int sign) {
  const Tensor pairs = unsqueeze(values, -2) + sign * unsqueeze(values, -1);
  return where(is_diagonal(pairs), 1, pairs);
}

/// States that output `n` has `rank` axes, of which the batch axes are the input's.
Shape& batched_output(Solving& c, int n, int rank) {
  Shape& a = c.input(0, 2);
  Shape& y = c.output(n, rank);
  for (int axis = 0; axis < a.rank() - 2; ++axis) c.same(y[axis], a[axis]);
  return y;
}

// a = l l^T, and da is the symmetric part of l^-T p l^-1, where p is the lower triangle of l^T dl
// with half its diagonal.
struct Cholesky {
  static constexpr LayerInfo info = {
      .name = "cholesky",
      .description = "The lower triangular L for which L L^T is the symmetric part of [..., N, N].",
  };
  void infer(Inference& c) const {
    expect_square(c);
    c.output(c.input().shape(), c.floating_dtype());
  }
  void solve(Solving& c) const {
    square_input(c);
    c.same_as_input();
  }
  void keep(Keep& keep) const { keep.unrounded_output(); }

  void forward(Forward& c) const {
    c.backend().linear_algebra(MatrixMethod::cholesky, {symmetric_input(c)}, {c.output()});
  }
  void backward(Backward& c) const {
    const Tensor l = is_half(c.output().dtype()) ? cholesky(widened(c.input())) : c.output();
    c.pass(0, gradient(c, l, widened(c.output_grad())));
  }

  static Tensor gradient(const Context& c, const Tensor& l, const Tensor& dl) {
    static const Formula half_of_lower = [](Value x, Value row, Value column) {
      return select(row > column, x, select(row == column, 0.5 * x, 0));
    };
    if (l.size(-1) > largest_whole) return gradient_by_blocks(c, l, dl);
    const Tensor upper = transpose(l);
    const Tensor p = c.backend().empty(l.shape(), l.dtype());
    c.run(half_of_lower, {matmul(upper, dl), row_numbers(p), column_numbers(p)}, {p});
    const Tensor half_way = solve_triangular(upper, p, {.upper = true});
    Tensor da = c.backend().empty_like(p);
    symmetrize(c, solve_triangular(upper, transpose(half_way), {.upper = true}), da);
    return da;
  }

  // The chain rule through l00 = cholesky(a00), l10 = a10 l00^-T and l11 = cholesky(a11 - l10
  // l10^T) takes a quarter of the work, since it multiplies few of the zeros above the diagonal.
  static constexpr std::int64_t largest_whole = 128;
  static Tensor gradient_by_blocks(const Context& c, const Tensor& l, const Tensor& dl) {
    const auto block = [middle = l.size(-1) / 2](const Tensor& x, int row, int column) {
      const auto half = [&](int axis, int which) {
        return which == 0 ? SliceOptions{axis, 0, middle} : SliceOptions{axis, middle};
      };
      return slice(slice(x, half(-2, row)), half(-1, column));
    };
    const Tensor l00 = block(l, 0, 0);
    const Tensor l10 = block(l, 1, 0);
    const Tensor da11 = gradient(c, block(l, 1, 1), block(dl, 1, 1));
    // The two blocks off the diagonal get half each.
    const Tensor half_dl10 = 0.5 * block(dl, 1, 0) - matmul(da11, l10);
    const Tensor da01 = solve_triangular(transpose(l00), transpose(half_dl10), {.upper = true});
    const Tensor da00 = gradient(c, l00, block(dl, 0, 0) - 2 * matmul(da01, l10));
    return concat({concat({da00, da01}, -1), concat({transpose(da01), da11}, -1)}, -2);
  }
};

// For a square r, da = (dq + q m) r^-T, where m is r dr^T - dq^T q with its lower triangle
// mirrored.
struct Qr {
  static constexpr LayerInfo info = {
      .name = "qr",
      .description = "The reduced QR decomposition of each matrix [..., M, N].",
      .outputs = {"q", "r"},
  };
  void infer(Inference& c) const {
    const std::int64_t side = shorter_side(c);
    c.output(c.input().shape().with(-1, side), c.floating_dtype());
    c.output(c.input().shape().with(-2, side), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& a = c.input(0, 2);
    c.same(batched_output(c, 0, a.rank())[-2], a[-2]);
    c.same(batched_output(c, 1, a.rank())[-1], a[-1]);
  }

  void forward(Forward& c) const {
    c.backend().linear_algebra(MatrixMethod::qr, {c.input()}, {c.output(0), c.output(1)});
  }

  static Tensor square_gradient(const Tensor& q, const Tensor& r, const Tensor& dq,
                                const Tensor& dr) {
    const Tensor m = matmul(r, transpose(dr)) - matmul(transpose(dq), q);
    const Tensor b = dq + matmul(q, where(is_lower(m), m, transpose(m)));
    return transpose(solve_triangular(r, transpose(b), {.upper = true}));
  }
  void backward(Backward& c) const {
    const Tensor a = widened(c.input());
    const auto [q, r] = is_half(c.input().dtype()) ? qr(a) : QrFactors{c.output(0), c.output(1)};
    const Tensor dq = widened(c.output_grad(0));
    const Tensor dr = widened(c.output_grad(1));
    const std::int64_t side = q.size(-1);
    if (side == a.size(-1)) return c.pass(0, square_gradient(q, r, dq, dr));

    // The square on the left of a wide matrix decides q. The rest of r is q^T times the rest of a.
    const SliceOptions left = {.axis = -1, .end = side};
    const SliceOptions rest = {.axis = -1, .start = side};
    const Tensor whole_dq = dq + matmul(slice(a, rest), transpose(slice(dr, rest)));
    const Tensor dleft = square_gradient(q, slice(r, left), whole_dq, slice(dr, left));
    c.pass(0, concat({dleft, matmul(q, slice(dr, rest))}, -1));
  }
};

// a = v diag(w) v^T, and da = v (diag(dw) + k) v^T with k[i, j] = skew(v^T dv)[i, j] / 2 (w[j] -
// w[i]).
struct Eigh {
  static constexpr LayerInfo info = {
      .name = "eigh",
      .description = "The eigenvalues and eigenvectors of the symmetric part of [..., N, N].",
      .outputs = {"eigenvalues", "eigenvectors"},
  };
  void infer(Inference& c) const {
    expect_square(c);
    c.output(c.input().shape().without(-1), c.floating_dtype());
    c.output(c.input().shape(), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& a = square_input(c);
    c.same_without_axis(a, c.output(0, a.rank() - 1), -1);
    c.same(a, c.output(1, a.rank()));
  }

  void forward(Forward& c) const {
    c.backend().linear_algebra(MatrixMethod::eigh, {symmetric_input(c)},
                               {c.output(0), c.output(1)});
  }
  void backward(Backward& c) const {
    const auto [w, v] = is_half(c.input().dtype()) ? eigh(widened(c.input()))
                                                   : Eigensystem{c.output(0), c.output(1)};
    Tensor left = v * unsqueeze(widened(c.output_grad(0)), -2);
    // Equal eigenvalues make this term NaN, so it is left out if the vectors were not used.
    if (c.has_output_grad(1)) {
      const Tensor turn = skew(matmul(transpose(v), widened(c.output_grad(1))));
      left = left + matmul(v, 0.5 * turn / pairs_of(w, -1));
    }
    c.pass(0, matmul(left, transpose(v)));
  }
};

// a = u diag(s) vh. With j = skew(u^T du) and k = skew(vh dvh^T), da = u (diag(ds) + m) vh, where
// 2 m[i, j] = (j + k) / (s[j] - s[i]) + (j - k) / (s[j] + s[i]). A matrix that is not square also
// gets the part of du or dvh that lies outside the span of the vectors, divided by s.
struct Svd {
  static constexpr LayerInfo info = {
      .name = "svd",
      .description = "The reduced singular value decomposition of each matrix [..., M, N].",
      .outputs = {"u", "s", "vh"},
  };
  void infer(Inference& c) const {
    const std::int64_t side = shorter_side(c);
    c.output(c.input().shape().with(-1, side), c.floating_dtype());
    c.output(c.input().shape().with(-1, side).without(-2), c.floating_dtype());
    c.output(c.input().shape().with(-2, side), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& a = c.input(0, 2);
    c.same(batched_output(c, 0, a.rank())[-2], a[-2]);
    batched_output(c, 1, a.rank() - 1);
    c.same(batched_output(c, 2, a.rank())[-1], a[-1]);
  }

  void forward(Forward& c) const {
    c.backend().linear_algebra(MatrixMethod::svd, {c.input()},
                               {c.output(0), c.output(1), c.output(2)});
  }
  void backward(Backward& c) const {
    const auto [u, s, vh] = is_half(c.input().dtype())
                                ? svd(widened(c.input()))
                                : SvdFactors{c.output(0), c.output(1), c.output(2)};
    Tensor left = u * unsqueeze(widened(c.output_grad(1)), -2);
    // Equal singular values make the rest NaN, so it is left out if the vectors were not used.
    if (!c.has_output_grad(0) && !c.has_output_grad(2)) return c.pass(0, matmul(left, vh));

    const Tensor du = widened(c.output_grad(0));
    const Tensor dvh = widened(c.output_grad(2));
    const Tensor within_u = matmul(transpose(u), du);
    const Tensor within_v = matmul(dvh, transpose(vh));
    const Tensor j = skew(within_u);
    const Tensor k = skew(transpose(within_v));
    left = left + matmul(u, 0.5 * ((j + k) / pairs_of(s, -1) + (j - k) / pairs_of(s, 1)));
    if (u.size(-2) > s.size(-1)) left = left + (du - matmul(u, within_u)) / unsqueeze(s, -2);
    Tensor da = matmul(left, vh);
    if (vh.size(-1) > s.size(-1))
      da = da + matmul(u, (dvh - matmul(within_v, vh)) / unsqueeze(s, -1));
    c.pass(0, da);
  }
};

const Registration<Cholesky, Qr, Eigh, Svd> factorization_layers;

}  // namespace

Tensor cholesky(const Tensor& a, const CholeskyOptions& options) {
  const Tensor lower = call(Cholesky{}, {a});
  return options.upper ? transpose(lower) : lower;
}

QrFactors qr(const Tensor& a) {
  const std::vector<Tensor> outputs = call_all(Qr{}, {a});
  return {outputs[0], outputs[1]};
}

Eigensystem eigh(const Tensor& a) {
  const std::vector<Tensor> outputs = call_all(Eigh{}, {a});
  return {outputs[0], outputs[1]};
}

SvdFactors svd(const Tensor& a) {
  const std::vector<Tensor> outputs = call_all(Svd{}, {a});
  return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace spool
