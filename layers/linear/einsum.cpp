// Products that are made of `matmul` and of element-wise ones.

#include <algorithm>
#include <string>
#include <vector>

#include "spool/layers/composing.h"
#include "spool/layers/linear.h"

namespace spool {
namespace {

/// A tensor with a letter for each axis. The axes of `...` get digits, which end at '7'.
struct Lettered {
  Tensor tensor;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  int axis_of(char letter) const { return static_cast<int>(letters.find(letter)); }

  Shape sizes_of(const std::string& some) const {
    Shape sizes;
    for (const char letter : some) sizes.push_back(tensor.size(axis_of(letter)));
    return sizes;
  }
  Tensor in_order(const std::string& order) const {
    Shape axes;
    for (const char letter : order) axes.push_back(axis_of(letter));
    return permute(tensor, axes);
  }

  void take_diagonals() {
    for (int n = 0; n < std::ssize(letters); ++n) {
      const int first = axis_of(letters[n]);
      if (first == n) continue;
      if (tensor.size(first) != tensor.size(n))
        fail("'{}' stands for axes of different sizes in {}", letters[n], tensor.shape());
      tensor = movedim(diagonal(tensor, {.axis1 = first, .axis2 = n}), -1, first);
      letters.erase(n--, 1);
    }
  }
  void sum_all_but(const std::string& needed) {
    for (int n = static_cast<int>(letters.size()) - 1; n >= 0; --n) {
      if (needed.find(letters[n]) != std::string::npos) continue;
      tensor = sum(tensor, {.axis = n});
      letters.erase(n, 1);
    }
  }
};

std::string digits_for(std::int64_t count) {
  return std::string("01234567").substr(max_rank - count);
}

/// One side of the equation's commas, with `count(letters)` digits in place of its `...`.
template <class Count>
std::string spelled_out(std::string term, const Count& count) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  for (const char letter : term) {
    if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z'))
      fail("'{}' is neither a letter nor part of one '...'", letter);
  }
  if (dots != std::string::npos)
    term.insert(dots, digits_for(std::max<std::int64_t>(count(std::ssize(term)), 0)));
  return term;
}

std::vector<Lettered> lettered(const std::string& terms, List<Tensor> operands) {
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands))
    fail("'{}' does not have a term for each of {} operand(s)", terms, operands.size());
  std::vector<Lettered> result;
  std::size_t start = 0;
  for (const Tensor& x : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    result.push_back({x, spelled_out(term, [&](std::int64_t named) { return x.rank() - named; })});
    if (std::ssize(result.back().letters) != x.rank())
      fail("'{}' does not fit {}", term, x.shape());
  }
  return result;
}

/// The result's letters. Without an arrow, they are `...` and those that occur once, in order.
std::string result_letters(const std::string& equation, const std::vector<Lettered>& terms) {
  std::string given;
  for (const Lettered& term : terms) given += term.letters;
  std::ranges::sort(given);
  const std::int64_t unnamed = !given.empty() && given[0] <= '7' ? '8' - given[0] : 0;
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos) {
    std::erase_if(given,
                  [all = given](char c) { return c <= '7' || std::ranges::count(all, c) > 1; });
    return digits_for(unnamed) + given;
  }
  std::string result =
      spelled_out(equation.substr(arrow + 2), [&](std::int64_t) { return unnamed; });
  for (const char letter : result) {
    if (std::ranges::count(result, letter) > 1 || given.find(letter) == std::string::npos)
      fail("the result's '{}' must occur once there, and in an operand", letter);
  }
  return result;
}

/// Multiplies two terms, and sums over the letters that are not `needed` later.
Lettered contracted(Lettered a, Lettered b, const std::string& needed) {
  a.sum_all_but(needed + b.letters);
  b.sum_all_but(needed + a.letters);
  std::string batch, inner, rows, columns;
  for (const char letter : a.letters)
    (!b.has(letter) ? rows : (needed.find(letter) != std::string::npos ? batch : inner)) += letter;
  for (const char letter : b.letters) {
    if (!a.has(letter)) columns += letter;
  }
  if (!can_broadcast(a.sizes_of(batch + inner), b.sizes_of(batch + inner))) {
    fail("the axes '{}' have the sizes {} in one operand and {} in another", batch + inner,
         a.sizes_of(batch + inner), b.sizes_of(batch + inner));
  }
  const Shape summed = broadcast_shapes(a.sizes_of(inner), b.sizes_of(inner));
  // [batch..., own letters joined, summed letters joined]
  const auto as_matrices = [&](const Lettered& x, const std::string& own) {
    Shape whole = x.sizes_of(batch + own);
    for (const std::int64_t size : summed) whole.push_back(size);
    Shape joined = x.sizes_of(batch);
    joined.push_back(x.sizes_of(own).count());
    joined.push_back(summed.count());
    return reshape(broadcast_to(x.in_order(batch + own + inner), whole), joined);
  };
  const Tensor lhs = as_matrices(a, rows);
  const Tensor rhs = transpose(as_matrices(b, columns));
  const Tensor product = inner.empty() ? lhs * rhs : matmul(lhs, rhs);
  Shape shape = product.shape().before(-2);
  for (const std::int64_t size : a.sizes_of(rows)) shape.push_back(size);
  for (const std::int64_t size : b.sizes_of(columns)) shape.push_back(size);
  return {reshape(product, shape), batch + rows + columns};
}

}  // namespace

Tensor einsum(std::string_view equation, List<Tensor> operands) {
  return detail::named("einsum", [&] {
    std::string text(equation);
    std::erase(text, ' ');
    std::vector<Lettered> terms = lettered(text.substr(0, text.find("->")), operands);
    const std::string wanted = result_letters(text, terms);
    const DType dtype = operands[0].dtype();
    for (Lettered& term : terms) {
      detail::expect_dtype("each operand", term.tensor, dtype);
      if (is_half(dtype)) term.tensor = detail::widened(term.tensor);
      term.take_diagonals();
    }
    Lettered result = terms[0];
    for (std::size_t n = 1; n < terms.size(); ++n) {
      std::string needed = wanted;
      for (std::size_t later = n + 1; later < terms.size(); ++later) needed += terms[later].letters;
      result = contracted(result, terms[n], needed);
    }
    result.sum_all_but(wanted);
    return is_half(dtype) ? cast(result.in_order(wanted), dtype) : result.in_order(wanted);
  });
}

Tensor outer(const Tensor& lhs, const Tensor& rhs) {
  if (lhs.rank() != 1 || rhs.rank() != 1)
    fail("outer: lhs and rhs must be vectors, not {} and {}", lhs.shape(), rhs.shape());
  return unsqueeze(lhs, 1) * rhs;
}

Tensor cross(const Tensor& lhs, const Tensor& rhs, int axis) {
  return detail::named("cross", [&] {
    if (lhs.rank() != rhs.rank() || lhs.size(axis) != 3 || rhs.size(axis) != 3)
      fail("{} and {} must have one rank, and size 3 on axis {}", lhs.shape(), rhs.shape(), axis);
    const auto next = [&](const Tensor& x) { return roll(x, -1, axis); };
    const Tensor a = is_half(lhs.dtype()) ? detail::widened(lhs) : lhs;
    return cast(next(a * next(rhs) - next(a) * rhs), promote(lhs.dtype(), rhs.dtype()));
  });
}

}  // namespace spool
