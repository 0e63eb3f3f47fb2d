#include "spool/core/transforms/gradcheck.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "spool/core/layer/engine.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/call.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/layer_call.h"
#include "spool/core/tape/tape.h"
#include "spool/core/tensor/view.h"
#include "spool/core/transforms/linearization.h"

namespace spool {
namespace {

bool is_real(const Tensor& tensor) { return tensor.defined() && is_floating(tensor.dtype()); }

Tensor f64_copy(const Tensor& tensor) {
  Tensor result = empty(tensor.shape(), {DType::f64, tensor.device()});
  result.assign(view::of(tensor));
  return result;
}

Tensor working_copy(const Tensor& input) {
  if (!is_real(input)) return input;
  if (!detail::fields(input).is_parameter) return f64_copy(input);
  if (input.dtype() != DType::f64)
    fail("gradcheck: a parameter must be f64, not {}", input.dtype());
  return input;
}

Shape index_of(std::int64_t position, const Shape& shape) {
  Shape index = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

/// The floating inputs, which a function gets as arguments unless they are parameters.
detail::Point point_of(const std::vector<Tensor>& inputs) {
  detail::Point point;
  for (const Tensor& input : inputs) {
    point.tensors.push_back(is_real(input) ? input : Tensor());
    point.is_captured.push_back(detail::fields(input).is_parameter);
  }
  return point;
}

/// `function` on the tensors of such a point, with the other inputs as they are.
detail::TensorFunction at_point(const detail::CheckedFunction& function,
                                const std::vector<Tensor>& inputs) {
  return [&function, &inputs](std::span<const Tensor> given) {
    std::vector<Tensor> arguments = inputs;
    for (std::size_t n = 0; n < given.size(); ++n) {
      if (given[n].defined() && !detail::fields(inputs[n]).is_parameter) arguments[n] = given[n];
    }
    std::vector<Tensor> outputs = function(arguments);
    std::erase_if(outputs, [](const Tensor& output) { return !is_real(output); });
    return outputs;
  };
}

/// The derivative of `function` in a direction that it appends to `inputs`.
detail::CheckedFunction next_order(const detail::CheckedFunction& function,
                                   std::vector<Tensor>& inputs, Differentiation method,
                                   Random& random) {
  const bool is_forward = method == Differentiation::forward;
  const std::ptrdiff_t count = std::ssize(inputs);
  const std::vector<Tensor> variables = point_of(inputs).tensors;
  for (const Tensor& model : is_forward ? variables : at_point(function, inputs)(variables))
    inputs.push_back(model.defined() ? random.normal(model.shape(), DType::f64) : model);

  return [function, count, is_forward](const std::vector<Tensor>& all) {
    const std::vector<Tensor> own(all.begin(), all.begin() + count);
    const auto derive = is_forward ? detail::push_forward_at : detail::pull_back_at;
    return derive(at_point(function, own), point_of(own), std::span(all).subspan(count));
  };
}

/// The function, made repeatable and reduced to one number.
class Objective final : detail::Observer {
 public:
  Objective(const detail::CheckedFunction& function, std::vector<Tensor>& inputs,
            const Device& device)
      : function_(function),
        inputs_(inputs),
        runtime_(Runtime::on(device)),
        random_state_(runtime_.random().state().clone()) {}

  /// Draws the weights, and returns the tape's gradient for each input. No parameter's own
  /// gradient is touched.
  std::vector<std::vector<double>> gradients(std::uint64_t seed) {
    Tape tape;
    detail::TapeContents& contents = detail::contents_of(tape);
    for (Tensor& input : inputs_) {
      if (is_real(input) && !detail::fields(input).is_parameter) tape.watch(input);
    }
    Random random(runtime_.backend(), seed);
    std::vector<Tensor> outputs;
    std::vector<Tensor> weights;
    for (const Tensor& output : evaluate()) {
      const Tensor weight = random.normal(output.shape(), DType::f64);
      weights_.push_back(weight.to_vector<double>());
      if (!contents.follows(output)) continue;
      outputs.push_back(output);
      weights.push_back(weight);
    }
    contents.backward(outputs, weights);

    std::vector<std::vector<double>> result;
    for (const Tensor& input : inputs_) {
      const detail::Slot* slot = contents.find(input);
      const bool reached = slot != nullptr && slot->grad != nullptr;
      result.push_back(reached ? slot->grad->tensor.to_vector<double>()
                               : std::vector<double>(input.count()));
    }
    return result;
  }

  /// The same by forward mode, one element at a time.
  std::vector<std::vector<double>> tangents(std::uint64_t seed) {
    const detail::Point point = point_of(inputs_);
    restart();
    const detail::Linearization linear(at_point(function_, inputs_), point);
    const detail::Linearization forward = linear.transposed();
    Random random(runtime_.backend(), seed);
    for (const Tensor& output : linear.outputs())
      weights_.push_back(random.normal(output.shape(), DType::f64).to_vector<double>());

    std::vector<std::vector<double>> result(inputs_.size());
    for (std::size_t n = 0; n < inputs_.size(); ++n) {
      for (std::int64_t place = 0; is_real(inputs_[n]) && place < inputs_[n].count(); ++place) {
        std::vector<Tensor> unit(inputs_.size());
        unit[n] = zeros(inputs_[n].shape(), options_of(inputs_[n]));
        copy(runtime_.backend(), 1, view::strided(unit[n], {}, {}, place));
        const std::vector<double> terms = weighted(forward.pull_back(unit));
        result[n].push_back(std::accumulate(terms.begin(), terms.end(), 0.0));
      }
    }
    return result;
  }

  /// The central difference along one element, which is then put back.
  double slope(const Tensor& element, double step) {
    const double middle = element.item();
    const auto outputs_at = [&](double value) {
      const auto set = [&](double to) { copy(runtime_.backend(), to, element); };
      std::vector<double> values;
      set(value);
      try {
        values = weighted(evaluate());
      } catch (...) {
        set(middle);
        throw;
      }
      set(middle);
      return values;
    };
    const std::vector<double> above = outputs_at(middle + step);
    const std::vector<double> below = outputs_at(middle - step);
    // Subtracting first keeps the rounding of large outputs that do not move out of the sum.
    const auto change = [](double a, double b) { return a == b ? 0 : a - b; };
    const double rise =
        std::inner_product(above.begin(), above.end(), below.begin(), 0.0, std::plus(), change);
    return rise / ((middle + step) - (middle - step));
  }

 private:
  bool take_call(detail::LayerCall& call) override {
    if (call.held == nullptr) call.held = &held_;
    return false;
  }

  void restart() {
    runtime_.random().state().assign(random_state_);
    held_.next = 0;
  }

  std::vector<Tensor> evaluate() {
    restart();
    std::vector<Tensor> outputs = function_(inputs_);
    std::erase_if(outputs, [](const Tensor& output) { return !is_real(output); });
    return outputs;
  }

  std::vector<double> weighted(const std::vector<Tensor>& outputs) const {
    std::vector<double> terms;
    for (std::size_t n = 0; n < weights_.size(); ++n) {
      if (n == outputs.size() || outputs[n].count() != std::ssize(weights_[n])) {
        fail("gradcheck: the function's outputs changed in number or size");
      }
      const std::vector<double> values = outputs[n].to_vector<double>();
      for (std::size_t i = 0; i < values.size(); ++i) terms.push_back(values[i] * weights_[n][i]);
    }
    return terms;
  }

  const detail::CheckedFunction& function_;
  std::vector<Tensor>& inputs_;
  Runtime& runtime_;
  Tensor random_state_;
  std::vector<std::vector<double>> weights_;
  detail::HeldOutputs held_;
};

/// Checks the floating inputs that `is_checked` accepts.
GradcheckReport check_some(detail::CheckedFunction function, List<Tensor> given,
                           const GradcheckOptions& options,
                           const std::function<bool(int)>& is_checked) {
  std::vector<Tensor> inputs;
  std::vector<int> checked;
  for (int n = 0; n < std::ssize(given); ++n) {
    inputs.push_back(working_copy(given[n]));
    if (is_real(given[n]) && is_checked(n)) checked.push_back(n);
  }
  if (checked.empty()) fail("gradcheck: none of the inputs is floating");
  if (!(options.step > 0)) fail("gradcheck: step must be positive, not {}", options.step);

  if (options.order < 1) fail("gradcheck: order must be at least 1, not {}", options.order);

  const ModeScope mode(options.mode);
  const PauseRecording pause;
  const Device device = inputs[checked[0]].device();
  Random directions(Runtime::on(device).backend(), ~options.seed);
  for (int order = 1; order < options.order; ++order)
    function = next_order(function, inputs, options.method, directions);
  for (int n = static_cast<int>(given.size()); n < std::ssize(inputs); ++n) {
    if (inputs[n].defined()) checked.push_back(n);
  }

  Objective objective(function, inputs, device);
  const std::vector<std::vector<double>> gradients = options.method == Differentiation::forward
                                                         ? objective.tangents(options.seed)
                                                         : objective.gradients(options.seed);

  GradcheckReport report;
  double worst = -1;
  for (const int n : checked) {
    for (std::int64_t position = 0; position < inputs[n].count(); ++position) {
      const Shape index = index_of(position, inputs[n].shape());
      Tensor element = inputs[n];
      for (const std::int64_t place : index) element = view::select(element, 0, place);
      const double numeric = objective.slope(element, options.step);
      const double analytic = gradients[n][position];
      const double allowed =
          options.absolute_tolerance + options.relative_tolerance * std::abs(numeric);
      double share = analytic == numeric ? 0 : std::abs(analytic - numeric) / allowed;
      if (std::isnan(share)) share = std::numeric_limits<double>::infinity();
      if (share <= worst) continue;
      worst = share;
      report = {share <= 1, n, index, analytic, numeric};
    }
  }
  return report;
}

}  // namespace

GradcheckReport detail::check_gradients(const CheckedFunction& function, List<Tensor> inputs,
                                        const GradcheckOptions& options) {
  return check_some(function, inputs, options, [](int) { return true; });
}

GradcheckReport gradcheck(AnyLayer& layer, List<Tensor> inputs, const GradcheckOptions& options) {
  const auto function = [&](const std::vector<Tensor>& tensors) {
    return call_all(layer, std::vector<Argument>(tensors.begin(), tensors.end()));
  };
  return check_some(function, inputs, options,
                    [&](int n) { return !layer.info().inputs[n].is_constant; });
}

std::string to_string(const GradcheckReport& report) {
  return fmt::format(
      "gradcheck {}: the worst element is {} of input {}, where the tape gives {:.9g} "
      "and central differences give {:.9g}",
      report.passed ? "passed" : "FAILED", report.index, report.input, report.analytic,
      report.numeric);
}

}  // namespace spool
