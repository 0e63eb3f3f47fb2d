#pragma once

// Starting values for a weight of [outputs, inputs, kernel...], as PyTorch defines them:
//
//     layer.weight.assign(kaiming_normal(layer.weight.shape()));

#include <numbers>

#include "spool/core/runtime/create.h"

namespace spool {

/// With the variance gain^2 / fan-in. The default gain suits a ReLU.
Tensor kaiming_uniform(const Shape& shape, double gain = std::numbers::sqrt2,
                       const TensorOptions& options = {});
/// The same variance as `kaiming_uniform`, from a normal distribution.
Tensor kaiming_normal(const Shape& shape, double gain = std::numbers::sqrt2,
                      const TensorOptions& options = {});

/// With the variance gain^2 / the mean of fan-in and fan-out.
Tensor xavier_uniform(const Shape& shape, double gain = 1, const TensorOptions& options = {});
/// The same variance as `xavier_uniform`, from a normal distribution.
Tensor xavier_normal(const Shape& shape, double gain = 1, const TensorOptions& options = {});

/// As a matrix of [outputs, the rest], its rows or, if those are fewer, its columns are orthogonal
/// and of length `gain`.
Tensor orthogonal(const Shape& shape, double gain = 1, const TensorOptions& options = {});

/// Normal, with what falls more than two deviations from the mean drawn again.
Tensor truncated_normal(const Shape& shape, double mean = 0, double deviation = 1,
                        const TensorOptions& options = {});

}  // namespace spool
