#include "bench/inputs.h"

#include <cmath>

namespace bench {

Tensor Inputs::given(const std::string& name, const Tensor& made_up) const {
  if (!file_) return made_up;
  Tensor tensor = file_->read(name);
  if (tensor.shape() != made_up.shape() || tensor.dtype() != made_up.dtype()) {
    fail("{} in {} must be {}{}, not {}{}", name, path_, made_up.dtype(), made_up.shape(),
         tensor.dtype(), tensor.shape());
  }
  return tensor;
}

Parameter Inputs::parameter(const std::string& name, const Shape& shape, double scale,
                            double mean) {
  names_.push_back(name);
  return parameters_.emplace_back(
      given("param." + name, uniform(shape, mean - scale, mean + scale)));
}

void Inputs::adopt(const Parameters& parameters) {
  for (const auto& [name, parameter] : parameters) {
    parameter.assign(given("param." + name, parameter));
    names_.push_back(name);
    parameters_.push_back(parameter);
  }
}

Linear Inputs::linear(const std::string& name, std::int64_t inputs, std::int64_t outputs,
                      std::optional<double> scale) {
  Linear layer(inputs, outputs);
  layer.weight =
      parameter(name + ".weight", {outputs, inputs}, scale.value_or(1 / std::sqrt(inputs)));
  layer.bias = parameter(name + ".bias", {outputs}, scale.value_or(1 / std::sqrt(inputs)));
  return layer;
}

void Inputs::compare(const std::string& name, const Tensor& got, const Tensor& want,
                     double tolerance) const {
  const double error = norm(got - want).item();
  const double size = norm(want).item();
  if (!(error <= tolerance * size))
    fail("{} differs from {} by {:.3g} of its norm, and {} is allowed", name, path_, error / size,
         tolerance);
}

void Inputs::check_loss(const Tensor& loss) const {
  if (file_) compare("loss", loss, given("loss", loss), 1e-5);
}

// The step has cleared the gradients, but Adam's first moment is a known share of each. So the very
// code that is timed is checked, and not a step without the update, which would be planned apart.
void Inputs::check_first_step(const Tensor& loss, Adam& adam) const {
  if (!file_) return;
  check_loss(loss);
  const AdamOptions usual;
  const TensorMap state = state_of(adam);
  for (std::size_t n = 0; n < names_.size(); ++n) {
    const Tensor gradient = state.at(fmt::format("{}.exp_avg", n)) / (1 - usual.beta1);
    compare("grad." + names_[n], gradient, given("grad." + names_[n], gradient),
            gradient_tolerance_);
    const Tensor before = given("param." + names_[n], parameters_[n]);
    compare("the updated " + names_[n], parameters_[n],
            before - usual.lr * gradient / (abs(gradient) + usual.eps), 1e-5);
  }
}

}  // namespace bench
