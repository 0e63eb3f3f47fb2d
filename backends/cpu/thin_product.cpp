#include "spool/backends/cpu/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/thin_product.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// Each row of c as a weighted sum of the rows of b.
template <class T>
void sum_of_rows(const Product<T> p) {
  const std::int64_t depth = p.a.columns;
  for (std::int64_t row = 0; row < p.c.rows; ++row) {
    const T* a = p.a.data + row * p.a.row_stride;
    T* c = p.c.data + row * p.c.row_stride;
    for_lanes<T>(p.c.columns, [&](auto d, std::int64_t i) HWY_ATTR {
      const auto add_row = [&](std::int64_t k, auto sum) HWY_ATTR {
        return hn::MulAdd(hn::Set(d, a[k * p.a.column_stride]),
                          hn::LoadU(d, p.b.data + k * p.b.row_stride + i), sum);
      };
      auto first = add_row(0, p.adds ? hn::LoadU(d, c + i) : hn::Zero(d));
      std::int64_t k = 1;
      if (depth > 4) {
        auto second = hn::Zero(d);
        auto third = second;
        auto fourth = second;
        for (; k + 4 <= depth; k += 4) {
          first = add_row(k, first);
          second = add_row(k + 1, second);
          third = add_row(k + 2, third);
          fourth = add_row(k + 3, fourth);
        }
        first = hn::Add(hn::Add(first, second), hn::Add(third, fourth));
      }
      for (; k < depth; ++k) first = add_row(k, first);
      hn::StoreU(first, d, c + i);
    });
  }
}

/// The one row of c as dot products of a with the columns of b.
template <class T>
void dot_products(const Product<T> p) {
  const std::int64_t depth = p.a.columns;
  with_widest<T>(depth, [&](auto d) HWY_ATTR {
    const std::int64_t lanes = lanes_of(d);
    const auto seen = hn::FirstN(d, lanes - depth % lanes);
    for (std::int64_t column = 0; column < p.c.columns; ++column) {
      const T* b = p.b.data + column * p.b.column_stride;
      const auto add_terms = [&](std::int64_t k, auto sum) HWY_ATTR {
        return hn::MulAdd(hn::LoadU(d, p.a.data + k), hn::LoadU(d, b + k), sum);
      };
      auto even = hn::Zero(d);
      auto odd = hn::Zero(d);
      std::int64_t k = 0;
      for (; k + 2 * lanes <= depth; k += 2 * lanes) {
        even = add_terms(k, even);
        odd = add_terms(k + lanes, odd);
      }
      if (k + lanes <= depth) even = add_terms(k, even);
      if (depth % lanes != 0) odd = hn::IfThenElse(seen, odd, add_terms(depth - lanes, odd));
      T& c = p.c.data[column * p.c.column_stride];
      c = (p.adds ? c : 0) + hn::GetLane(hn::SumOfLanes(d, hn::Add(even, odd)));
    }
  });
}

template <class T>
bool try_thin(const Product<T>& given) {
  const Product<T> p = given.c.columns == 1 ? given.transposed() : given;
  if (p.c.rows == 1 && p.a.columns > 1 && p.a.is_by_rows() && p.b.transposed().is_by_rows()) {
    dot_products(p);
  } else if ((p.c.rows == 1 || p.a.columns == 1) && p.b.is_by_rows() && p.c.is_by_rows()) {
    sum_of_rows(p);
  } else {
    return false;
  }
  return true;
}

bool try_thin_singles(const Product<float>& product) { return try_thin(product); }
bool try_thin_doubles(const Product<double>& product) { return try_thin(product); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(try_thin_singles);
HWY_EXPORT(try_thin_doubles);

bool try_thin_product(const Product<float>& product) {
  return HWY_DYNAMIC_DISPATCH(try_thin_singles)(product);
}
bool try_thin_product(const Product<double>& product) {
  return HWY_DYNAMIC_DISPATCH(try_thin_doubles)(product);
}

}  // namespace spool::detail::cpu
#endif
