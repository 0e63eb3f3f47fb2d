#include "layers/trial.h"

#include <sstream>

namespace {

Tensor draw_input(const Input& input, Sizes sizes, DType dtype) {
  Shape shape;
  for (const std::int64_t size : input.shape)
    shape.push_back(size == B ? sizes.batch : (size == N ? sizes.width : size));
  switch (input.draw) {
    case Draw::any: return cast(uniform(shape, -2.5, 2.5, f64), dtype);
    case Draw::positive: return cast(uniform(shape, is_floating(dtype) ? 0.2 : 1, 2.5, f64), dtype);
    case Draw::sign: return cast(2 * random_integers(shape, 0, 2) - 1, dtype);
    case Draw::flag: return uniform(shape) < 0.5;
    case Draw::index_below_5: return random_integers(shape, 0, 5);
    case Draw::rising_diagonal: {
      // Matrices that are far from singular, and whose eigenvalues and singular values are apart.
      const Tensor column = arange(shape[-1]);
      const Tensor diagonal = where(unsqueeze(arange(shape[-2]), 1) == column, 2 + 3 * column, 0);
      return cast(uniform(shape, -0.5, 0.5, f64) + diagonal, dtype);
    }
    default: return {};
  }
}

Array array_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {{tensor.shape().begin(), tensor.shape().end()}, numbers(tensor)};
}

}  // namespace

std::unique_ptr<AnyLayer> layer_from(const std::string& call) {
  std::istringstream words(call);
  std::string name;
  words >> name;
  std::vector<std::string> settings;
  for (std::string word; words >> word;) settings.push_back(word);
  return make_layer(name, settings);
}

std::vector<Tensor> draw_inputs(const std::vector<Input>& inputs, Sizes sizes, DType dtype) {
  seed(sizes.width);
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Input& input : inputs) tensors.push_back(draw_input(input, sizes, dtype));
  return tensors;
}

std::vector<Tensor> forward(AnyLayer& layer, const std::vector<Tensor>& inputs) {
  return call_all(layer, std::vector<Argument>(inputs.begin(), inputs.end()));
}

Trial::Trial(const Row& table_row, Sizes sizes, DType dtype)
    : row(table_row), layer(layer_from(row.call)), inputs(draw_inputs(row.inputs, sizes, dtype)) {}

std::vector<int> Trial::differentiable() const {
  std::vector<int> found;
  for (int n = 0; n < std::ssize(inputs); ++n) {
    if (inputs[n].defined() && is_floating(inputs[n].dtype()) &&
        !layer->info().inputs[n].is_constant)
      found.push_back(n);
  }
  return found;
}

std::vector<Numbers> Trial::gradients(const std::vector<int>& watched, Earlier earlier) const {
  if (watched.empty()) return {};
  const ModeScope scope(mode);
  Tape tape;
  std::vector<Tensor> arguments = inputs;
  std::vector<Tensor> roots;
  std::vector<Tensor> seeds;
  for (const int n : watched) {
    tape.watch(arguments[n]);
    for (Tensor& other : arguments) {
      if (other.defined() && other.count() > 0 && other.address() == arguments[n].address())
        other = arguments[n];
    }
    if (earlier == Earlier::nothing) continue;
    roots.push_back(arguments[n]);
    seeds.push_back(inputs[n]);
  }
  const std::vector<Tensor> outputs = forward(*layer, arguments);
  seed(1);
  for (int n = 0; n < std::ssize(outputs); ++n) {
    if (layer->info().outputs[n].is_constant) continue;
    // Eighths are exact in every dtype. The product makes a gradient that the layer may overwrite.
    const Tensor weights = cast(random_integers(outputs[n].shape(), -8, 9) / 8, outputs[n].dtype());
    roots.push_back(earlier == Earlier::nothing ? outputs[n] : outputs[n] * 1);
    seeds.push_back(lay_out(weights));
  }
  tape.backward(roots, seeds);
  std::vector<Numbers> result;
  result.reserve(watched.size());
  for (const int n : watched) result.push_back(numbers(tape.grad(arguments[n])));
  return result;
}

void Trial::check_values(double tolerance) const {
  Arrays arrays;
  Trial exact = *this;
  for (Tensor& input : exact.inputs) {
    arrays.push_back(array_of(input));
    if (!input.defined()) continue;
    const RuntimeScope on_host(Runtime::on(Device()));
    input = tensor_of(numbers(input), input.shape(),
                      is_floating(input.dtype()) ? DType::f64 : input.dtype());
  }
  const Arrays wanted = row.reference(arrays);
  const std::vector<Tensor> outputs = forward(*layer, inputs);
  REQUIRE_EQ(outputs.size(), wanted.size());
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    CHECK(array_of(outputs[n]).shape == wanted[n].shape);
    CHECK_CLOSE(outputs[n], tolerance, wanted[n].values);
  }

  exact.lay_out = [](const Tensor& x) { return x; };
  const std::vector<Numbers> got = gradients(differentiable());
  const RuntimeScope on_host(Runtime::on(Device()));
  const std::vector<Numbers> want = exact.gradients(differentiable());
  for (std::size_t n = 0; n < got.size(); ++n) {
    INFO("the gradient of input ", n);
    // Gradients that cancel to 0 are measured against the output's, which are about 1/2.
    Numbers scaled_got = got[n];
    Numbers scaled_want = want[n];
    scaled_got.push_back(0.5);
    scaled_want.push_back(0.5);
    CHECK_EQ(difference(scaled_got, scaled_want, tolerance), "");
  }
  for (std::size_t n = 0; n < inputs.size(); ++n)
    CHECK_MESSAGE(array_of(inputs[n]).values == arrays[n].values, "an input changed");
}
