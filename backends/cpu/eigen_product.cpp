#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "spool/backends/cpu/matrix.h"

namespace spool::detail::cpu {
namespace {

using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
auto map_rows(const Matrix<T>& x) {
  using Mapped = std::conditional_t<std::is_const_v<T>, const Rows, Rows>;
  return Eigen::Map<Mapped, Eigen::Unaligned, Eigen::OuterStride<>>(
      x.data, x.rows, x.columns, Eigen::OuterStride<>(x.leading()));
}

template <class Body>
void with_map(const Matrix<const double>& x, const Body& body) {
  if (x.is_by_rows()) return body(map_rows(x));
  body(map_rows(x.transposed()).transpose());
}

}  // namespace

void eigen_product(const Product<double>& product) {
  auto c = map_rows(product.c);
  if (!product.adds) c.setZero();
  with_map(product.a, [&](const auto& a) {
    with_map(product.b, [&](const auto& b) { c.noalias() += a * b; });
  });
}

}  // namespace spool::detail::cpu
