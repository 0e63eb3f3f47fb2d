// Matrices that are large enough for cuSOLVER, beside Eigen's results on the CPU.

#include <dlfcn.h>

#include "cuda/beside_cpu.h"

namespace {

/// Made on the host from a fixed seed, so that both devices get the same bits.
Tensor large_matrices(std::int64_t rows, std::int64_t columns) {
  const Device device = Runtime::current().device();
  Runtime host({.device = Device(), .seed = 3});
  const RuntimeScope scope(host);
  return normal({2, rows, columns}, DType::f64).to(device);
}

Tensor large_positive() {
  const Tensor x = large_matrices(65, 80);
  return matmul(x, transpose(x));
}

Tensor end_to_end(std::vector<Tensor> parts) {
  for (Tensor& part : parts) part = reshape(part, {unknown});
  return concat(parts, 0);
}

/// Each takes two matrices through this many of cuSOLVER's routines.
struct Factorization {
  const char* name;
  int routines;
  std::function<Tensor()> compute;
};

std::vector<Factorization> factorizations() {
  std::vector<Factorization> all = {
      {"cholesky", 1, [] { return cholesky(large_positive()); }},
      {"solve", 2, [] { return solve(transpose(large_matrices(65, 65)), large_matrices(65, 3)); }},
      {"slogdet", 1,
       [] {
         // Exchanging two rows changes the sign.
         const Tensor a = large_matrices(64, 64)[0];
         const auto [sign, logarithm] = slogdet(stack({a, roll(a, 1, 0)}, 0));
         return end_to_end({sign, logarithm});
       }},
      {"eigh", 1, [] {
         const auto [values, vectors] = eigh(large_matrices(65, 65));
         return end_to_end({values, vectors});
       }}};
  for (const std::int64_t columns : {64, 70}) {
    all.push_back({"qr", 2, [=] {
                     const auto [q, r] = qr(large_matrices(67, columns));
                     return end_to_end({q, r});
                   }});
    all.push_back({"svd", 1, [=] {
                     const auto [u, s, vh] = svd(large_matrices(67, columns));
                     return end_to_end({u, s, vh});
                   }});
  }
  return all;
}

}  // namespace

TEST_CASE("large factorizations agree with the CPU's") {
  for (const Factorization& each : factorizations()) {
    INFO(std::string(each.name));
    CHECK_AS_ON_CPU(1e-8, each.compute());
  }
}

TEST_CASE("large factorizations are cuSOLVER's own" * doctest::test_suite("simulated")) {
  void* device = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
  const auto routines = reinterpret_cast<long (*)()>(dlsym(device, "simulated_factorizations"));
  const auto waits = reinterpret_cast<long (*)()>(dlsym(device, "simulated_waits"));
  for (const Factorization& each : factorizations()) {
    INFO(std::string(each.name));
    const long earlier_routines = routines();
    const long earlier_waits = waits();
    each.compute();
    CHECK_EQ(routines() - earlier_routines, 2 * each.routines);
    // One wait is for the range of the values. Going on to the host would take another.
    CHECK_EQ(waits() - earlier_waits, 1 + each.routines);
  }
}

TEST_CASE("a large factorization has its gradient in f32, under replay") {
  CHECK_AS_ON_CPU(1e-3, [] {
    const Parameter a(cast(large_positive(), DType::f32));
    auto step = replay([&] {
      Tape tape;
      tape.backward(sum(slogdet(a).logabsdet) + mean(cholesky(a)));
    });
    for (int n = 0; n < 3; ++n) step();
    return a.grad();
  }());
}

TEST_CASE("a large matrix that cuSOLVER cannot factor gets the CPU's answer") {
  const Tensor first_only = reshape(from_values({1.0, 0.0}), {2, 1, 1});
  CHECK_REFUSED("matrix [1] of the batch is not positive definite",
                cholesky(large_positive() * (2 * first_only - 1)));
  CHECK_REFUSED("matrix [1] of the batch has values that are not",
                eigh(large_positive() / first_only));
  const Tensor singular = large_matrices(64, 64) * cast(arange(64) != 5, DType::f64);
  CHECK_REFUSED("matrix [0] of the batch is singular", inverse(singular));
  CHECK_VALUES(slogdet(singular).sign, {0, 0});
  CHECK_AS_ON_CPU(1e-8, svd(large_matrices(64, 64) * 1e200).s / 1e200);
}
