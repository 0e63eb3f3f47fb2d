#pragma once

// What the larger layers mean, written as their definitions.

#include "layers/array.h"

namespace reference {

using Row = std::vector<double>;

double total(const Row& row);
double largest(const Row& row);
double length(const Row& row);
double variance(const Row& row);
double log_sum_exp(const Row& row);
double logistic(double x);

/// `function` of each element and a statistic of its row along `axis`.
Array normalize(const Array& x, int axis, double (*statistic)(const Row&),
                double (*function)(double, double));

/// Of two arrays, along `axis`.
Array dot(const Arrays& pair, int axis);
Array matmul(const Array& a, const Array& b);
Array layer_norm(const Array& x, const Array& weight, const Array& bias, double eps);
Array cross_entropy_terms(const Array& logits, const Array& label, double ignored,
                          double smoothing);
Arrays lstm_cell(const Array& gates, const Array& cell);

struct Sliding {
  Index stride = {1, 1};
  Index padding = {0, 0};
  Index dilation = {1, 1};
};
Array conv2d(const Array& x, const Array& weight, const Array& bias, const Sliding& sliding);
/// `function` of each window's pixels, without the padding.
Array pool2d(const Array& x, const Index& kernel, const Sliding& sliding,
             const std::function<double(const Row&)>& function);

/// The means of `count` windows along `axis`.
Array adaptive_mean(const Array& x, int axis, std::int64_t count);
/// Of a matrix, by its elements times `sign`.
Array argsort(const Array& x, int axis, double sign);

Array count_sketch(const Array& x, const Array& h, const Array& s, std::int64_t buckets);
Array circular_convolution(const Array& a, const Array& b);
Array circular_shift(const Array& x, const Array& kernel);
Array compact_bilinear(const Arrays& inputs, std::int64_t buckets);

/// `count` positions along `axis`, from `start`, `step` apart.
Array slice(const Array& x, int axis, std::int64_t start, std::int64_t count,
            std::int64_t step = 1);
Array concat(const Arrays& parts, int axis);

}  // namespace reference
