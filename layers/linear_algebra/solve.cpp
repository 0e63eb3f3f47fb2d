// a x = b. The gradients are db = a^-T dx and da = -db x^T.

#include "spool/layers/linear_algebra/matrices.h"

namespace spool {
namespace {

using namespace detail::matrices;

/// a [..., N, N], b [..., N, M] -> x [..., N, M], with the same batch axes.
struct LinearSystem {
  void infer(Inference& c) const {
    expect_square(c);
    c.expect_rank(1, 2, max_rank, "[..., N, M]");
    c.expect_shape(1, c.input(0).shape().with(-1, c.input(1).size(-1)));
    c.output(c.input(1).shape(), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& a = square_input(c);
    c.same_but_axis(a, c.input(1, a.rank(), a.rank()), -1);
    c.same_as_input(1);
  }
  void keep(Keep& keep) const {
    keep.input(0);
    if (keep.wants(0)) keep.output();
  }
};

struct Solve : LinearSystem {
  static constexpr LayerInfo info = {
      .name = "solve",
      .description = "The x with a x = b, for a [..., N, N] and b [..., N, M].",
      .inputs = {"a", "b"},
  };
  void forward(Forward& c) const {
    c.backend().linear_algebra(MatrixMethod::solve, {c.input(0), c.input(1)}, {c.output()});
  }
  void backward(Backward& c) const {
    const Tensor db = spool::solve(transpose(widened(c.input(0))), widened(c.output_grad()));
    if (c.wants(0)) c.pass(0, matmul(-db, transpose(widened(c.output()))));
    c.pass(1, db);
  }
};

struct SolveTriangular : LinearSystem {
  static constexpr LayerInfo info = {
      .name = "solve_triangular",
      .description = "The x with a x = b, for one triangle of a [..., N, N] and b [..., N, M].",
      .inputs = {"a", "b"},
  };
  bool upper = false;
  void declare(Fields& f) { f("upper", upper, "Which triangle to read."); }

  void forward(Forward& c) const {
    c.backend().linear_algebra(upper ? MatrixMethod::solve_upper : MatrixMethod::solve_lower,
                               {c.input(0), c.input(1)}, {c.output()});
  }
  void backward(Backward& c) const {
    const Tensor a = widened(c.input(0));
    const Tensor db = solve_triangular(transpose(a), widened(c.output_grad()), {.upper = !upper});
    if (c.wants(0)) {
      static const Formula within = [](Value x, Value i, Value j) { return select(i >= j, x, 0); };
      const Tensor whole = matmul(-db, transpose(widened(c.output())));
      const Tensor row = row_numbers(a);
      const Tensor column = column_numbers(a);
      c.run(within, {whole, upper ? column : row, upper ? row : column}, {c.input_grad(0)});
    }
    c.pass(1, db);
  }
};

// da = -y^T dy y^T
struct Inverse {
  static constexpr LayerInfo info = {.name = "inverse",
                                     .description = "The inverse of each matrix [..., N, N]."};
  void infer(Inference& c) const {
    expect_square(c);
    c.output(c.input().shape(), c.floating_dtype());
  }
  void solve(Solving& c) const {
    square_input(c);
    c.same_as_input();
  }
  void keep(Keep& keep) const { keep.output(); }

  void forward(Forward& c) const {
    const std::int64_t size = c.input().size(-1);
    const Tensor identity = c.backend().empty({size, size}, c.input().dtype());
    c.copy(0, identity);
    c.copy(1, view::strided(identity, {size}, {size + 1}));
    c.backend().linear_algebra(MatrixMethod::solve,
                               {c.input(), view::broadcast(identity, c.input().shape())},
                               {c.output()});
  }
  void backward(Backward& c) const {
    const Tensor flipped = transpose(widened(c.output()));
    c.pass(0, -matmul(flipped, matmul(widened(c.output_grad()), flipped)));
  }
};

// da = dlogabsdet a^-T
struct Slogdet {
  static constexpr LayerInfo info = {
      .name = "slogdet",
      .description = "The logarithm of each determinant's size, and its sign, for [..., N, N].",
      .outputs = {"logabsdet", Port("sign").constant()},
  };
  void infer(Inference& c) const {
    expect_square(c);
    for (int n = 0; n < 2; ++n) c.output(c.input().shape().before(-2), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& a = square_input(c);
    for (int n = 0; n < 2; ++n) {
      Shape& y = c.output(n, a.rank() - 2);
      for (int axis = 0; axis < y.rank(); ++axis) c.same(y[axis], a[axis]);
    }
  }
  void keep(Keep& keep) const { keep.input(); }

  void forward(Forward& c) const {
    c.backend().linear_algebra(MatrixMethod::slogdet, {c.input()}, {c.output(1), c.output(0)});
  }
  void backward(Backward& c) const {
    const Tensor dy = unsqueeze(unsqueeze(widened(c.output_grad()), -1), -1);
    c.pass(0, dy * transpose(inverse(widened(c.input()))));
  }
};

const Registration<Solve, SolveTriangular, Inverse, Slogdet> solving_layers;

/// Calls a `LinearSystem` on operands whose batch axes broadcast. `b` may be one vector.
template <class System>
Tensor solve_broadcast(const System& layer, const Tensor& a, const Tensor& b) {
  if (b.rank() == 1) return squeeze(solve_broadcast(layer, a, unsqueeze(b, -1)), -1);
  if (a.rank() < 2 || b.rank() < 2 || a.shape().before(-2) == b.shape().before(-2))
    return call(layer, {a, b});
  if (a.size(-2) != b.size(-2) || !can_broadcast(a.shape().before(-2), b.shape().before(-2)))
    fail("{}: a {} does not go with b {}", System::info.name, a.shape(), b.shape());

  const Shape batch = broadcast_shapes(a.shape().before(-2), b.shape().before(-2));
  const auto in_batch = [&](const Tensor& x) {
    return broadcast_to(x, batch.inserted(-1, x.size(-2)).inserted(-1, x.size(-1)));
  };
  if (a.shape().before(-2).count() != 1) return call(layer, {in_batch(a), in_batch(b)});
  // One matrix is factored once, with the right-hand sides of the whole batch side by side.
  const Tensor rows_first = transpose(in_batch(b), 0, -2);
  const Tensor x = call(layer, {reshape(a, {a.size(-2), a.size(-1)}), flatten(rows_first, 1)});
  return transpose(reshape(x, rows_first.shape()), 0, -2);
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) {
  if (a.rank() > 2 && b.shape() == a.shape().without(-1))
    return squeeze(solve_broadcast(Solve{}, a, unsqueeze(b, -1)), -1);
  return solve_broadcast(Solve{}, a, b);
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  const bool needs_ones = options.unitriangular && a.rank() >= 2;
  return solve_broadcast(SolveTriangular{{}, options.upper},
                         needs_ones ? where(is_diagonal(a), 1, a) : a, b);
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options) {
  if (b.rank() == 1) return squeeze(cholesky_solve(unsqueeze(b, -1), factor, options), -1);
  const Tensor lower = options.upper ? transpose(factor) : factor;
  return solve_triangular(transpose(lower), solve_triangular(lower, b, {}), {.upper = true});
}

Tensor inverse(const Tensor& a) { return call(Inverse{}, {a}); }

LogDeterminant slogdet(const Tensor& a) {
  const std::vector<Tensor> outputs = call_all(Slogdet{}, {a});
  return {outputs[1], outputs[0]};
}

}  // namespace spool
