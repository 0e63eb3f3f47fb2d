#pragma once

// The references compute on these: plain loops in f64 that share no code with the library.

#include <cstdint>
#include <functional>
#include <vector>

using Index = std::vector<std::int64_t>;

struct Array {
  Index shape;
  std::vector<double> values;

  /// Broadcasts: extra leading positions, and positions on axes of size 1, are ignored.
  double at(const Index& index) const;
  std::int64_t size(int axis) const { return shape[axis < 0 ? shape.size() + axis : axis]; }
};

using Arrays = std::vector<Array>;

Array tabulate(const Index& shape, const std::function<double(const Index&)>& element);
double sum_over(std::int64_t count, const std::function<double(std::int64_t)>& term);

Index with(Index index, int axis, std::int64_t position);
Index inserted(Index index, int axis, std::int64_t position);
Index without(Index index, int axis);

/// `function` of the inputs' elements, broadcast.
Array elementwise(const Arrays& inputs,
                  const std::function<double(const std::vector<double>&)>& function);

/// The row through `index` along `axis`.
std::vector<double> row_of(const Array& x, const Index& index, int axis);
/// `function` of each row along `axis`, which is removed.
Array reduce_rows(const Array& x, int axis,
                  const std::function<double(const std::vector<double>&)>& function);
