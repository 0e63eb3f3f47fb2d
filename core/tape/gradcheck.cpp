#include "spool/core/tape/gradcheck.h"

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

  /// The central difference along one element, which is then put back.
  double slope(const Tensor& element, double step) {
    const double middle = element.item();
    const auto outputs_at = [&](double value) {
      const auto set = [&](double to) { copy(runtime_.backend(), to, element); };
      std::vector<double> values;
      set(value);
      try {
        values = weighted_outputs();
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

  std::vector<Tensor> evaluate() {
    runtime_.random().state().assign(random_state_);
    held_.next = 0;
    std::vector<Tensor> outputs = function_(inputs_);
    std::erase_if(outputs, [](const Tensor& output) { return !is_real(output); });
    return outputs;
  }

  std::vector<double> weighted_outputs() {
    const std::vector<Tensor> outputs = evaluate();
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
GradcheckReport check_some(const detail::CheckedFunction& function, List<Tensor> given,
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

  const ModeScope mode(options.mode);
  const PauseRecording pause;
  Objective objective(function, inputs, inputs[checked[0]].device());
  const std::vector<std::vector<double>> gradients = objective.gradients(options.seed);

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
