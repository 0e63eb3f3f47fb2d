#pragma once

#include "checks.h"
#include "layers/table.h"

/// The values of B and N.
struct Sizes {
  std::int64_t batch = 2;
  std::int64_t width = 5;
};

std::unique_ptr<AnyLayer> layer_from(const std::string& call);
std::vector<Tensor> draw_inputs(const std::vector<Input>& inputs, Sizes sizes, DType dtype);
std::vector<Tensor> forward(AnyLayer& layer, const std::vector<Tensor>& inputs);

/// One row, with inputs drawn for it.
struct Trial {
  Trial(const Row& table_row, Sizes sizes = {}, DType dtype = DType::f64);

  /// The inputs that have gradients.
  std::vector<int> differentiable() const;
  /// The gradient of each of `watched`, from fixed gradients of the outputs. With
  /// `earlier`, each has received its own values as a gradient before the layer's turn.
  enum class Earlier : std::uint8_t { nothing, own_values };
  std::vector<Numbers> gradients(const std::vector<int>& watched,
                                 Earlier earlier = Earlier::nothing) const;

  /// Compares the outputs with the reference, and the gradients with the CPU's in f64.
  void check_values(double tolerance) const;

  const Row& row;
  std::shared_ptr<AnyLayer> layer;
  std::vector<Tensor> inputs;
  Mode mode = Mode::test;  ///< of `gradients`
  /// What is done to each output's gradient before the layer sees it.
  std::function<Tensor(const Tensor&)> lay_out = [](const Tensor& x) { return x; };
};
