#include "layers/references.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace reference {
namespace {

using Int = std::int64_t;

Index slid_shape(const Array& x, Int channels, const Index& kernel, const Sliding& s) {
  Index shape = {x.size(0), channels};
  for (const int axis : {0, 1}) {
    const Int reach = s.dilation[axis] * (kernel[axis] - 1) + 1;
    shape.push_back((x.size(2 + axis) + 2 * s.padding[axis] - reach) / s.stride[axis] + 1);
  }
  return shape;
}

/// Calls `visit(tap down, tap across, row, column)` for the taps that fall on the image.
void for_each_tap(const Array& x, const Index& place, const Index& kernel, const Sliding& s,
                  const std::function<void(Int, Int, Int, Int)>& visit) {
  for (Int i = 0; i < kernel[0]; ++i) {
    for (Int j = 0; j < kernel[1]; ++j) {
      const Int row = place[2] * s.stride[0] - s.padding[0] + i * s.dilation[0];
      const Int column = place[3] * s.stride[1] - s.padding[1] + j * s.dilation[1];
      if (row >= 0 && row < x.size(2) && column >= 0 && column < x.size(3))
        visit(i, j, row, column);
    }
  }
}

int last_axis(const Index& index) { return static_cast<int>(index.size()) - 1; }

}  // namespace

double total(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }
double largest(const Row& row) { return *std::ranges::max_element(row); }
double length(const Row& row) {
  return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
}
double log_sum_exp(const Row& row) {
  return std::log(sum_over(std::ssize(row), [&](Int n) { return std::exp(row[n]); }));
}
double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Array normalize(const Array& x, int axis, double (*statistic)(const Row&),
                double (*function)(double, double)) {
  const Array statistics = reduce_rows(x, axis, statistic);
  return tabulate(
      x.shape, [&](const Index& i) { return function(x.at(i), statistics.at(without(i, axis))); });
}

Array dot(const Arrays& pair, int axis) {
  return reduce_rows(elementwise(pair, [](const Row& x) { return x[0] * x[1]; }), axis, total);
}

Array matmul(const Array& a, const Array& b) {
  Index shape = a.shape.size() >= b.shape.size() ? a.shape : b.shape;
  const int last = last_axis(shape);
  shape = with(with(shape, last - 1, a.size(-2)), last, b.size(-1));
  return tabulate(shape, [&](const Index& i) {
    return sum_over(a.size(-1),
                    [&](Int k) { return a.at(with(i, last, k)) * b.at(with(i, last - 1, k)); });
  });
}

Array layer_norm(const Array& x, const Array& weight, const Array& bias, double eps) {
  Array y = x;
  const Int size = std::ssize(weight.values);
  for (Int start = 0; start < std::ssize(x.values); start += size) {
    const double* row = &x.values[start];
    const double mean = sum_over(size, [&](Int n) { return row[n]; }) / static_cast<double>(size);
    const double variance = sum_over(size, [&](Int n) { return std::pow(row[n] - mean, 2); }) /
                            static_cast<double>(size);
    for (Int n = 0; n < size; ++n) {
      y.values[start + n] = (row[n] - mean) / std::sqrt(variance + eps) * weight.values[n] +
                            (bias.values.empty() ? 0 : bias.values[n]);
    }
  }
  return y;
}

Array cross_entropy_terms(const Array& logits, const Array& label, double ignored,
                          double smoothing) {
  return tabulate(label.shape, [&](const Index& i) {
    if (label.at(i) == ignored) return 0.0;
    const Row row = row_of(logits, {i[0], 0}, 1);
    return log_sum_exp(row) - (1 - smoothing) * row[static_cast<Int>(label.at(i))] -
           smoothing * total(row) / static_cast<double>(row.size());
  });
}

Arrays lstm_cell(const Array& gates, const Array& cell) {
  const auto gate = [&](const Index& i, int n) {
    return gates.at({i[0], n * cell.size(1) + i[1]});
  };
  const Array next = tabulate(cell.shape, [&](const Index& i) {
    return logistic(gate(i, 1)) * cell.at(i) + logistic(gate(i, 0)) * std::tanh(gate(i, 2));
  });
  return {tabulate(cell.shape,
                   [&](const Index& i) { return logistic(gate(i, 3)) * std::tanh(next.at(i)); }),
          next};
}

Array conv2d(const Array& x, const Array& weight, const Array& bias, const Sliding& sliding) {
  const Index kernel = {weight.size(2), weight.size(3)};
  const Int outputs_per_group = weight.size(0) / (x.size(1) / weight.size(1));
  return tabulate(slid_shape(x, weight.size(0), kernel, sliding), [&](const Index& place) {
    double sum = bias.values.empty() ? 0 : bias.values[place[1]];
    for_each_tap(x, place, kernel, sliding, [&](Int i, Int j, Int row, Int column) {
      for (Int c = 0; c < weight.size(1); ++c) {
        sum += weight.at({place[1], c, i, j}) *
               x.at({place[0], place[1] / outputs_per_group * weight.size(1) + c, row, column});
      }
    });
    return sum;
  });
}

Array pool2d(const Array& x, const Index& kernel, const Sliding& sliding,
             const std::function<double(const Row&)>& function) {
  return tabulate(slid_shape(x, x.size(1), kernel, sliding), [&](const Index& place) {
    Row pixels;
    for_each_tap(x, place, kernel, sliding, [&](Int, Int, Int row, Int column) {
      pixels.push_back(x.at({place[0], place[1], row, column}));
    });
    return function(pixels);
  });
}

double variance(const Row& row) {
  const auto count = static_cast<double>(row.size());
  const double mean = total(row) / count;
  return sum_over(std::ssize(row), [&](std::int64_t n) { return std::pow(row[n] - mean, 2); }) /
         count;
}

Array adaptive_mean(const Array& x, int axis, std::int64_t count) {
  const double width = static_cast<double>(x.size(axis)) / static_cast<double>(count);
  return tabulate(with(x.shape, axis, count), [&](const Index& i) {
    const double first = std::floor(static_cast<double>(i[axis]) * width + 1e-9);
    const double size = std::ceil(static_cast<double>(i[axis] + 1) * width - 1e-9) - first;
    return sum_over(std::llround(size),
                    [&](std::int64_t n) { return x.at(with(i, axis, std::llround(first) + n)); }) /
           size;
  });
}

Array argsort(const Array& x, int axis, double sign) {
  std::vector<Index> orders;
  for (std::int64_t other = 0; other < x.size(1 - axis); ++other) {
    const Row row = row_of(x, {other, other}, axis);
    Index& order = orders.emplace_back(row.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::int64_t n) { return std::pair(sign * row[n], n); });
  }
  return tabulate(
      x.shape, [&](const Index& i) { return static_cast<double>(orders[i[1 - axis]][i[axis]]); });
}

Array count_sketch(const Array& x, const Array& h, const Array& s, Int buckets) {
  Array y = tabulate(with(x.shape, last_axis(x.shape), buckets), [](const Index&) { return 0; });
  for (Int n = 0; n < std::ssize(x.values); ++n) {
    const Int feature = n % x.size(-1);
    y.values[n / x.size(-1) * buckets + static_cast<Int>(h.values[feature])] +=
        s.values[feature] * x.values[n];
  }
  return y;
}

Array circular_convolution(const Array& a, const Array& b) {
  const Int size = a.size(-1);
  return tabulate(a.shape, [&](const Index& i) {
    const int last = last_axis(i);
    return sum_over(size, [&](Int j) {
      return a.at(with(i, last, j)) * b.at(with(i, last, (i.back() - j + size) % size));
    });
  });
}

Array circular_shift(const Array& x, const Array& kernel) {
  const Int size = x.size(-1);
  return tabulate(x.shape, [&](const Index& i) {
    const int last = last_axis(i);
    return sum_over(kernel.size(-1), [&](Int j) {
      return x.at(with(i, last, (i.back() + j - (kernel.size(-1) - 1) / 2 + size) % size)) *
             kernel.at(with(i, last, j));
    });
  });
}

Array compact_bilinear(const Arrays& in, Int buckets) {
  const Array each = circular_convolution(count_sketch(in[0], in[2], in[3], buckets),
                                          count_sketch(in[1], in[4], in[5], buckets));
  return reduce_rows(each, 1, total);
}

Array slice(const Array& x, int axis, Int start, Int count, Int step) {
  return tabulate(with(x.shape, axis, count),
                  [&](const Index& i) { return x.at(with(i, axis, start + i[axis] * step)); });
}

Array concat(const Arrays& parts, int axis) {
  Int size = 0;
  for (const Array& part : parts) size += part.size(axis);
  return tabulate(with(parts[0].shape, axis, size), [&](Index i) {
    const Array* part = parts.data();
    for (; i[axis] >= part->size(axis); ++part) i[axis] -= part->size(axis);
    return part->at(i);
  });
}

}  // namespace reference
