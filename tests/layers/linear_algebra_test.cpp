#include "checks.h"

namespace {

Tensor identity_matrix(std::int64_t size) {
  return cast(unsqueeze(arange(size), -1) == arange(size), DType::f64);
}

void check_orthonormal_columns(const Tensor& q) {
  const Tensor gram = matmul(transpose(q), q);
  CHECK_CLOSE(gram, 1e-11, numbers(broadcast_to(identity_matrix(q.size(-1)), gram.shape())));
}

}  // namespace

TEST_CASE("factors multiply to the matrix, also a wide, large or deficient one" * heavy) {
  seed(0);
  const Tensor deficient = matmul(normal({40, 3}, f64), normal({3, 30}, f64));
  for (const Tensor& a : {normal({2, 3, 7}, f64), normal({70, 70}, f64), deficient,
                          zeros({3, 2}, f64), 1e200 * deficient, 1e-200 * deficient}) {
    INFO(a.shape());
    const auto [q, r] = qr(a);
    CHECK_CLOSE(matmul(q, r), 1e-12, numbers(a));
    check_orthonormal_columns(q);
    const auto [u, s, vh] = svd(a);
    CHECK_CLOSE(matmul(u * unsqueeze(s, -2), vh), 1e-12, numbers(a));
    CHECK_VALUES(sort(s, {.descending = true}).values, numbers(s));
    check_orthonormal_columns(u);
    check_orthonormal_columns(transpose(vh));
  }
  const Tensor root = normal({2, 75, 75}, f64);
  const Tensor a = matmul(root, transpose(root)) + 75 * identity_matrix(75);
  const Tensor b = normal({2, 75, 4}, f64);
  const auto [w, v] = eigh(a);
  CHECK_CLOSE(matmul(v * unsqueeze(w, -2), transpose(v)), 1e-11, numbers(a));
  CHECK_CLOSE(slogdet(a).logabsdet, 1e-12, numbers(sum(log(w), {.axis = 1})));
  CHECK_CLOSE(matmul(root, solve(root, b)), 1e-9, numbers(b));
  for (const bool upper : {false, true})
    CHECK_CLOSE(matmul(a, cholesky_solve(b, cholesky(a, {upper}), {upper})), 1e-12, numbers(b));
}

TEST_CASE("large triangles with many columns, also where their inverse would be too coarse" *
          heavy) {
  seed(2);
  const Tensor rows = unsqueeze(arange(70), 1);
  const Tensor noise = where(rows > arange(70), uniform({2, 70, 70}, -0.1, 0.1, f64), nan_value);
  const Tensor tame = where(rows == arange(70), 2, noise);
  // The inverse of this one has elements up to 2^68, but its products with integers are exact.
  const Tensor wild = where(rows > arange(70), -1, identity_matrix(70));
  const Tensor x = cast(random_integers({2, 70, 65}, -9, 9), DType::f64);
  for (const auto& [lower, tolerance] : {std::pair{tame, 1e-5}, {wild, 0.0}}) {
    for (const bool upper : {false, true}) {
      const auto turned = [&](const Tensor& a) { return upper ? transpose(a) : a; };
      const Tensor b = cast(matmul(turned(where(rows >= arange(70), lower, 0)), x), DType::f32);
      CHECK_CLOSE(solve_triangular(cast(turned(lower), DType::f32), b, {upper}), tolerance,
                  numbers(x));
    }
  }
  const Tensor late_fault = stack({identity_matrix(70), where(rows < 69, identity_matrix(70), 0)});
  CHECK_REFUSED("matrix [1] of the batch is singular", solve_triangular(late_fault, x, {}));
  CHECK_REFUSED("matrix [1] of the batch is not positive definite", cholesky(late_fault));
}

TEST_CASE("gradients of factors of wide, square and tall matrices" * heavy) {
  seed(1);
  for (const Shape& shape : {Shape{3, 5}, {4, 4}, {2, 5, 3}}) {
    INFO(shape);
    for (const char* name : {"qr", "svd"})
      CHECK(gradcheck(*make_layer(name, {}), {normal(shape, f64)}).passed);
  }
  CHECK(gradcheck(*make_layer("eigh", {}), {normal({5, 5}, f64)}).passed);
  const auto factor = [](const Tensor& a) { return cholesky(a + 9 * identity_matrix(5)); };
  CHECK(gradcheck(factor, {normal({5, 5}, f64)}).passed);

  // A large factor's gradient goes by blocks. Each input here moves every element of a matrix.
  const Tensor directions = normal({3, 259, 259}, f64);
  const auto large = [&](const Tensor& steps) {
    const Tensor a = directions * reshape(steps, {3, 1, 1}) + 99 * identity_matrix(259);
    return sum(cholesky(a) * transpose(directions));
  };
  CHECK(gradcheck(large, {ones({3}, f64)}, {.step = 1e-4}).passed);
}

TEST_CASE("equal eigenvalues and singular values have gradients of their own") {
  const Tensor a = 2 * identity_matrix(2);
  CHECK_CLOSE(tensor_of(gradient_of([](const Tensor& x) { return eigh(x).eigenvalues; }, a)), 1e-6,
              {1, 0, 0, 1});
  CHECK_CLOSE(tensor_of(gradient_of([](const Tensor& x) { return svd(x).s; }, a)), 1e-6,
              {1, 0, 0, 1});
}

TEST_CASE("solve takes vectors, and broadcasts batches") {
  const Tensor a = tensor_of({0, 2, 4, 0}, {2, 2});
  const Tensor both = stack({a, 2 * a});
  CHECK_VALUES(solve(a, tensor_of({2, 8})), {2, 1});
  CHECK_VALUES(solve(both, tensor_of({2, 8})), {2, 1, 1, 0.5});
  CHECK_VALUES(solve(both, tensor_of({2, 8, 4, 8}, {2, 2})), {2, 1, 1, 1});
  CHECK_VALUES(solve(a, tensor_of({2, 4, 8, 4, 6, 0, 0, 4, 2, 2, 4, 4}, {3, 2, 2})),
               {2, 1, 1, 2, 0, 1, 3, 0, 1, 1, 1, 1});
  CHECK_EQ(solve(unsqueeze(both, 1), ones({3, 2, 5})).shape(), Shape{2, 3, 2, 5});
  CHECK_VALUES(solve_triangular(a, tensor_of({1, 6}), {.unitriangular = true}), {1, 2});
  CHECK_VALUES(slogdet(a).sign, {-1});
  CHECK_REFUSED("solve: a [2, 2, 2] does not go with b [3, 2, 1]", solve(both, ones({3, 2, 1})));
}

TEST_CASE("matrices without elements") {
  CHECK_VALUES(slogdet(zeros({2, 0, 0})).sign, {1, 1});
  CHECK_VALUES(slogdet(zeros({0, 0})).logabsdet, {0});
  CHECK_EQ(svd(zeros({3, 0})).u.shape(), Shape{3, 0});
  CHECK_EQ(qr(zeros({0, 3})).r.shape(), Shape{0, 3});
  CHECK_EQ(solve(identity_matrix(2), zeros({2, 0}, f64)).shape(), Shape{2, 0});
}

TEST_CASE("an error says which matrix is at fault, also under replay") {
  const Tensor good = tensor_of({2, 1, 1, 2}, {2, 2});
  const Tensor bad = tensor_of({1, 2, 2, 4}, {2, 2});
  const Tensor batch = stack({stack({good, good}), stack({bad, good})});
  CHECK_REFUSED("cholesky: matrix [1, 0] of the batch is not positive definite", cholesky(batch));
  CHECK_REFUSED("inverse: matrix [1, 0] of the batch is singular", inverse(batch));
  CHECK_REFUSED("solve: the matrix is singular", solve(bad, good));
  CHECK_REFUSED("solve_triangular: the matrix is singular", solve_triangular(good - 2, good, {}));
  CHECK_REFUSED("svd: the matrix has values that are not finite", svd(good * nan_value));
  CHECK_REFUSED("not finite", cholesky(good * nan_value));
  CHECK_VALUES(slogdet(bad).logabsdet, {-inf});

  const Parameter scale(ones({}));
  Sgd sgd({scale}, {.lr = 0.25});
  auto step = replay([&](const Tensor& a) {
    Tape tape;
    const Tensor factor = cholesky(scale * a);
    tape.backward(sum(factor * factor));  // the trace of scale a
    sgd.step();
  });
  for (int n = 0; n < 3; ++n) step(good / 8);
  CHECK_REFUSED("cholesky: the matrix is not positive definite", step(-good));
  CHECK_CLOSE(scale, 1e-6, {0.625});
  step(good / 8);
  CHECK_CLOSE(scale, 1e-6, {0.5});
}
