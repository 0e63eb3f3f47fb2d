#pragma once

#include "spool/core/transforms/derivatives.h"
#include "spool/core/transforms/trail.h"

namespace spool::detail {

/// A function that has run once at a point, and its derivative there as a linear map.
class Linearization {
 public:
  Linearization(const TensorFunction& function, const Point& point);

  const std::vector<Tensor>& outputs() const { return outputs_; }

  /// The inputs' gradients, given those of the outputs. An undefined one stands for zeros.
  std::vector<Tensor> pull_back(std::span<const Tensor> dy) const;

  /// The linearization of `pull_back` itself, whose own `pull_back` is forward mode. So a layer's
  /// `backward` defines its derivative in both directions.
  Linearization transposed() const;

 private:
  Linearization() = default;

  Trail trail_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Place> input_places_;
  std::vector<Place> output_places_;
};

}  // namespace spool::detail
