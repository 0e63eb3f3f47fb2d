#include "layers/array.h"

#include <algorithm>

double Array::at(const Index& index) const {
  std::int64_t position = 0;
  const std::int64_t* own = index.data() + (index.size() - shape.size());
  for (const std::int64_t size : shape) {
    position = position * size + (size == 1 ? 0 : *own);
    ++own;
  }
  return values.at(position);
}

Array tabulate(const Index& shape, const std::function<double(const Index&)>& element) {
  Array result{shape, {}};
  if (std::ranges::count(shape, 0) > 0) return result;
  Index index(shape.size());
  for (bool more = true; more;) {
    result.values.push_back(element(index));
    more = false;
    for (std::size_t axis = shape.size(); axis-- > 0 && !more;) {
      more = ++index[axis] < shape[axis];
      if (!more) index[axis] = 0;
    }
  }
  return result;
}

double sum_over(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  double total = 0;
  for (std::int64_t n = 0; n < count; ++n) total += term(n);
  return total;
}

Index with(Index index, int axis, std::int64_t position) {
  index[axis] = position;
  return index;
}

Index inserted(Index index, int axis, std::int64_t position) {
  index.insert(index.begin() + axis, position);
  return index;
}

Index without(Index index, int axis) {
  index.erase(index.begin() + axis);
  return index;
}

Array elementwise(const Arrays& inputs,
                  const std::function<double(const std::vector<double>&)>& function) {
  Index shape;
  for (const Array& input : inputs) {
    while (shape.size() < input.shape.size()) shape.insert(shape.begin(), 1);
    for (std::size_t back = 1; back <= input.shape.size(); ++back) {
      std::int64_t& size = shape[shape.size() - back];
      if (size == 1) size = input.shape[input.shape.size() - back];
    }
  }
  std::vector<double> elements(inputs.size());
  return tabulate(shape, [&](const Index& index) {
    for (std::size_t n = 0; n < inputs.size(); ++n) elements[n] = inputs[n].at(index);
    return function(elements);
  });
}

std::vector<double> row_of(const Array& x, const Index& index, int axis) {
  std::vector<double> row;
  for (Index place = with(index, axis, 0); place[axis] < x.size(axis); ++place[axis])
    row.push_back(x.at(place));
  return row;
}

Array reduce_rows(const Array& x, int axis,
                  const std::function<double(const std::vector<double>&)>& function) {
  return tabulate(without(x.shape, axis), [&](const Index& index) {
    return function(row_of(x, inserted(index, axis, 0), axis));
  });
}
