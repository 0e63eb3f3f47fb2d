#pragma once

#include "checks.h"

/// What `compute` gives on a fresh runtime. All start from one seed.
inline Numbers result_on(const Device& device, const std::function<Tensor()>& compute) {
  Runtime runtime({.device = device});
  const RuntimeScope scope(runtime);
  return numbers(compute());
}

inline std::string difference_from_cpu(const std::function<Tensor()>& compute, double tolerance) {
  return difference(result_on(tested_device(), compute), result_on(Device(), compute), tolerance);
}

/// Whole numbers, whose sums are exact in any order.
inline Tensor small_numbers(const Shape& shape, DType dtype = DType::f32) {
  return random_integers(shape, -3, 4, {dtype});
}

/// Uses every kind of call that the backend has, and so all that takes temporaries.
struct Pupil {
  Conv2d conv{1, 4, 3, {.padding = 1}};
  CompactBilinear pool{4, 4, 6};
  Linear out{6, 3};
  void visit(Visitor& v) {
    v("conv", conv);
    v("pool", pool);
    v("out", out);
  }

  Tensor loss(const Tensor& x, const Tensor& label) const {
    const Tensor maps = max_pool2d(conv(x), {.kernel_size = 2});
    const Tensor features = transpose(flatten(dropout(shift_relu(maps, {.range = 0.1})), 2));
    const Tensor z = tanh(pool(features, features));
    return cross_entropy(out(circular_convolution(z, z)), label);
  }
};

#define CHECK_AS_ON_CPU(tolerance, ...) \
  CHECK_EQ(difference_from_cpu([&] { return __VA_ARGS__; }, tolerance), "")
