// The matrices here have two columns, so that the references are closed forms.
// linear_algebra_test.cpp has larger ones.

#include <array>
#include <cmath>

#include "layers/table/rows.h"

namespace table {
namespace {

using Square = std::array<std::array<double, 2>, 2>;

/// The top of the matrix whose number in the batch is `i[0]`.
Square square_at(const Array& a, const Index& i) {
  return {{{a.at({i[0], 0, 0}), a.at({i[0], 0, 1})}, {a.at({i[0], 1, 0}), a.at({i[0], 1, 1})}}};
}

double determinant_of(const Square& m) { return m[0][0] * m[1][1] - m[0][1] * m[1][0]; }

double inverse_element(const Square& m, std::int64_t row, std::int64_t column) {
  return (row == column ? m[1 - row][1 - row] : -m[row][column]) / determinant_of(m);
}

/// `above` and `below` multiply the elements off the diagonal.
Arrays solution(In in, double above, double below) {
  return {tabulate(in[1].shape, [&](const Index& i) {
    Square m = square_at(in[0], i);
    m[0][1] *= above;
    m[1][0] *= below;
    return sum_over(
        2, [&](std::int64_t k) { return inverse_element(m, i[1], k) * in[1].at(with(i, 1, k)); });
  })};
}

Square cholesky_of(const Square& m) {
  const double corner = (m[0][1] + m[1][0]) / 2 / std::sqrt(m[0][0]);
  return {{{std::sqrt(m[0][0]), 0}, {corner, std::sqrt(m[1][1] - corner * corner)}}};
}

/// a^T a
Square gram_at(const Array& a, const Index& i) {
  const auto dot = [&](std::int64_t p, std::int64_t q) {
    return sum_over(a.size(1),
                    [&](std::int64_t k) { return a.at({i[0], k, p}) * a.at({i[0], k, q}); });
  };
  return {{{dot(0, 0), dot(0, 1)}, {dot(1, 0), dot(1, 1)}}};
}

/// Of the symmetric part, whose second diagonal element is the larger.
Square eigenvectors_of(const Square& m) {
  const double angle = std::atan((m[0][1] + m[1][0]) / (m[0][0] - m[1][1])) / 2;
  return {{{std::cos(angle), -std::sin(angle)}, {std::sin(angle), std::cos(angle)}}};
}

double eigenvalue_of(const Square& m, std::int64_t n) {
  const double reach = std::hypot(m[0][0] - m[1][1], m[0][1] + m[1][0]);
  return (m[0][0] + m[1][1] + (n == 0 ? -reach : reach)) / 2;
}

Arrays eigh_reference(In in) {
  return {tabulate(without(in[0].shape, 2),
                   [&](const Index& i) { return eigenvalue_of(square_at(in[0], i), i[1]); }),
          tabulate(in[0].shape, [&](const Index& i) {
            return eigenvectors_of(square_at(in[0], i))[i[1]][i[2]];
          })};
}

// Householder's reflections make the diagonal of r negative, for a positive one in a tall matrix.
Arrays qr_reference(In in) {
  const auto lower = [&](const Index& i) { return cholesky_of(gram_at(in[0], i)); };
  return {tabulate(in[0].shape,
                   [&](const Index& i) {
                     return -sum_over(2, [&](std::int64_t k) {
                       return in[0].at(with(i, 2, k)) * inverse_element(lower(i), i[2], k);
                     });
                   }),
          tabulate(with(in[0].shape, 1, 2), [&](const Index& i) { return -lower(i)[i[2]][i[1]]; })};
}

Arrays svd_reference(In in) {
  const Array s = tabulate(without(in[0].shape, 1), [&](const Index& i) {
    return std::sqrt(eigenvalue_of(gram_at(in[0], i), 1 - i[1]));
  });
  const Array vh = tabulate(with(in[0].shape, 1, 2), [&](const Index& i) {
    return eigenvectors_of(gram_at(in[0], i))[i[2]][1 - i[1]];
  });
  const Array u = tabulate(in[0].shape, [&](const Index& i) {
    const auto term = [&](std::int64_t k) {
      return in[0].at(with(i, 2, k)) * vh.at({i[0], i[2], k});
    };
    return sum_over(2, term) / s.at({i[0], i[2]});
  });
  return {u, s, vh};
}

Arrays slogdet_reference(In in) {
  const Index batch = {in[0].size(0)};
  const auto whole = [&](const Index& i) { return determinant_of(square_at(in[0], i)); };
  return {tabulate(batch, [&](const Index& i) { return std::log(std::abs(whole(i))); }),
          tabulate(batch, [&](const Index& i) { return std::copysign(1.0, whole(i)); })};
}

}  // namespace

Rows linear_algebra_rows() {
  const Input square = {{B, 2, 2}, rising_diagonal};
  const Input tall = {{B, 3, 2}, rising_diagonal};
  const Refusal oblong = {"must be square", {{{2, 3}}}};
  const auto each_element = [](double (*element)(const Square&, std::int64_t, std::int64_t)) {
    return [element](In in) {
      return Arrays{tabulate(
          in[0].shape, [&](const Index& i) { return element(square_at(in[0], i), i[1], i[2]); })};
    };
  };
  return up_to(
      large,
      Rows{
          {"solve",
           {square, {{B, 2, 3}}},
           [](In in) { return solution(in, 1, 1); },
           {{"[2, 1]", {{{2, 2}}, {{3, 1}}}}}},
          {"solve_triangular", {square, {{B, 2, 3}}}, [](In in) { return solution(in, 0, 1); }},
          {"solve_triangular upper=true",
           {square, {{B, 2, 3}}},
           [](In in) { return solution(in, 1, 0); }},
          {"inverse", {square}, each_element(inverse_element), {oblong}},
          {"slogdet", {square}, slogdet_reference, {oblong}},
          {"cholesky",
           {square},
           each_element([](const Square& m, std::int64_t row, std::int64_t column) {
             return cholesky_of(m)[row][column];
           }),
           {oblong, {"not positive definite", {{{30, 30}}}}}},
          {"eigh", {square}, eigh_reference, {oblong}},
          {"qr", {tall}, qr_reference, {{"[..., M, N]", {{{3}}}}}},
          {"svd", {tall}, svd_reference, {{"[..., M, N]", {{{3}}}}}},
      });
}

}  // namespace table
