#include <numbers>

#include "spool/layers/authoring.h"
#include "spool/layers/composing.h"
#include "spool/layers/elementwise/term_pair.h"
#include "spool/layers/elementwise/unary.h"

namespace spool {
namespace {

using detail::times_or_zero;
using detail::unary;

struct Relu : Elementwise<Relu, ResultType::promoted> {
  static constexpr LayerInfo info = unary("relu", "max(x, 0)");
  static Value value(Value x) { return maximum(x, 0); }
  static Value gradient(Value dy, Value y, Value /*x*/) { return select(y == 0, 0, dy); }
};

struct Sigmoid : Elementwise<Sigmoid> {
  static constexpr LayerInfo info = unary("sigmoid", "1 / (1 + exp(-x))");
  static Value value(Value x) { return sigmoid(x); }
  static Value gradient(Value dy, Value y, Value /*x*/) { return dy * (y - y * y); }
};

struct Tanh : Elementwise<Tanh> {
  static constexpr LayerInfo info = unary("tanh", "The hyperbolic tangent.");
  static Value value(Value x) { return tanh(x); }
  static Value gradient(Value dy, Value y, Value /*x*/) { return dy * (1 - y * y); }
};

struct Softplus : Elementwise<Softplus> {
  static constexpr LayerInfo info = unary("softplus", "log(1 + exp(x)), without overflow.");
  static Value value(Value x) { return softplus(x); }
  static Value gradient(Value dy, Value /*y*/, Value x) { return dy * sigmoid(x); }
};

struct Silu : Elementwise<Silu> {
  static constexpr LayerInfo info = unary("silu", "x sigmoid(x)");
  static Value value(Value x) { return times_or_zero(sigmoid(x), x); }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    const Value gate = sigmoid(x);
    return dy * (gate + times_or_zero(gate * (1 - gate), x));
  }
};

struct ExactGelu : Elementwise<ExactGelu> {
  static constexpr LayerInfo info =
      unary("gelu", "x times the probability that a standard normal is below x.");
  static Value probability(Value x) { return 0.5 * erfc(x * (-1 / std::numbers::sqrt2)); }
  static Value value(Value x) { return times_or_zero(probability(x), x); }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    const Value density = exp(-0.5 * x * x) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return dy * (probability(x) + times_or_zero(density, x));
  }
};

/// (1 + tanh(u)) / 2 is sigmoid(2 u), with 2 u = a x + b x^3.
struct TanhGelu : Elementwise<TanhGelu> {
  static constexpr LayerInfo info = ExactGelu::info;
  static constexpr double a = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double b = 0.044715 * a;
  static Value probability(Value x) { return sigmoid(x * (a + b * (x * x))); }
  static Value value(Value x) { return times_or_zero(probability(x), x); }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    const Value p = probability(x);
    const Value slope = p - p * p;  // 0 long before x^2 overflows
    return dy * (p + select(slope == 0, 0, slope * x * (a + 3 * b * (x * x))));
  }
};

struct Gelu : ExactGelu, GeluOptions {
  void declare(Fields& f) {
    f("approximate", approximate, "tanh is the cheaper form that GPT-2 uses.", {"none", "tanh"});
  }
  bool is_exact() const { return approximate == GeluApproximation::none; }
  void forward(Forward& c) const { is_exact() ? ExactGelu::forward(c) : TanhGelu().forward(c); }
  void backward(Backward& c) const { is_exact() ? ExactGelu::backward(c) : TanhGelu().backward(c); }
};

struct SignedSqrt : Elementwise<SignedSqrt>, SignedSqrtOptions {
  static constexpr LayerInfo info = unary("signed_sqrt",
                                          "x (x² + eps)^(-1/4): sign(x) sqrt(|x|), made smooth "
                                          "through 0 so that its gradient is bounded.");
  void declare(Fields& f) {
    f("eps", eps, "The square of the width of the smooth part.", {.min = 0});
  }
  std::array<Scalar, 1> numbers() const { return {eps}; }

  /// sqrt(x^2 + eps), also where x^2 overflows or underflows.
  static Value length(Value x, Value eps) {
    return select(abs(x) > select(eps == 0, 0, 1e18), abs(x), sqrt(x * x + eps));
  }
  static Value value(Value x, Value eps) {
    const Value y = x / sqrt(length(x, eps));
    return select(is_nan(y), x, y);  // 0 / 0, or infinity / infinity
  }
  static Value gradient(Value dy, Value /*y*/, Value x, Value eps) {
    const Value share = select(abs(x) == length(x, eps), 1, x / length(x, eps));
    return dy * (1 - 0.5 * share * share) / sqrt(length(x, eps));
  }
};

struct PreluLayer : Elementwise<PreluLayer> {
  static constexpr LayerInfo info = {
      .name = "prelu",
      .description = "x where it is positive, and slope x elsewhere. The two broadcast.",
      .inputs = {Port("data").in_place(), "slope"},
  };
  static Value value(Value x, Value slope) { return select(x > 0, x, slope * x); }
  static Values gradient(Value dy, Value /*y*/, Value x, Value slope) {
    return {select(x > 0, dy, dy * slope), select(x > 0, 0, dy * x)};
  }
};

struct Elu : Elementwise<Elu>, EluOptions {
  static constexpr LayerInfo info =
      unary("elu", "x where it is positive, and alpha (exp(x) - 1) elsewhere.");
  void declare(Fields& f) { f("alpha", alpha, "The result tends to minus this."); }
  std::array<Scalar, 1> numbers() const { return {alpha}; }
  static Value value(Value x, Value alpha) { return select(x > 0, x, alpha * expm1(x)); }
};

struct Mish : Elementwise<Mish> {
  static constexpr LayerInfo info = unary("mish", "x tanh(softplus(x))");
  /// tanh(softplus(x)) in terms of p = sigmoid(x).
  static Value gate(Value p) { return p * (2 - p) / (1 + (1 - p) * (1 - p)); }
  static Value value(Value x) { return times_or_zero(gate(sigmoid(x)), x); }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    const Value open = gate(sigmoid(x));
    return dy * (open + times_or_zero((1 - open * open) * sigmoid(x), x));
  }
};

struct Hardswish : Elementwise<Hardswish> {
  static constexpr LayerInfo info = unary("hardswish", "x clamp(x + 3, 0, 6) / 6");
  static Value value(Value x) { return select(x <= -3, 0, select(x >= 3, x, x * (x + 3) / 6)); }
};

const Registration<Relu, Sigmoid, Tanh, Softplus, Silu, Gelu, SignedSqrt, PreluLayer, Elu, Mish,
                   Hardswish>
    activations;

}  // namespace

Tensor relu(Tensor x) { return call(Relu{}, {std::move(x)}); }
Tensor sigmoid(Tensor x) { return call(Sigmoid{}, {std::move(x)}); }
Tensor tanh(Tensor x) { return call(Tanh{}, {std::move(x)}); }
Tensor softplus(Tensor x) { return call(Softplus{}, {std::move(x)}); }
Tensor silu(Tensor x) { return call(Silu{}, {std::move(x)}); }
Tensor gelu(Tensor x, const GeluOptions& options) {
  return call(Gelu{{}, options}, {std::move(x)});
}
Tensor signed_sqrt(Tensor x, const SignedSqrtOptions& options) {
  return call(SignedSqrt{{}, options}, {std::move(x)});
}

Tensor elu(Tensor x, const EluOptions& options) { return call(Elu{{}, options}, {std::move(x)}); }
Tensor mish(Tensor x) { return call(Mish{}, {std::move(x)}); }
Tensor hardswish(Tensor x) { return call(Hardswish{}, {std::move(x)}); }

Tensor leaky_relu(Tensor x, const LeakyReluOptions& options) {
  return detail::compute<PreluLayer>(std::move(x), options.negative_slope);
}

Tensor prelu(Tensor x, const Tensor& weight) {
  if (weight.count() == 1) return call(PreluLayer{}, {std::move(x), reshape(weight, {})});
  if (x.rank() < 2 || weight.shape() != Shape{x.size(1)})
    fail("prelu: weight {} must have one element, or one for each channel of data {}",
         weight.shape(), x.shape());
  const Tensor slope = detail::along_axis(weight, 1, x.rank());
  return call(PreluLayer{}, {std::move(x), slope});
}

Tensor selu(const Tensor& x) {
  // With these two numbers, a standard normal input gives mean 0 and variance 1.
  return detail::in_reals("selu", x, [](const Tensor& v) {
    return elu(v, {.alpha = 1.6732632423543772}) * 1.0507009873554805;
  });
}

Tensor log_sigmoid(const Tensor& x) {
  return detail::in_reals("log_sigmoid", x, [](const Tensor& v) { return -softplus(-v); });
}

Tensor glu(const Tensor& x, const AxisOptions& options) {
  return detail::in_reals("glu", x, [&](const Tensor& v) {
    const std::vector<Tensor> halves = slice_channel(v, {.num_outputs = 2, .axis = options.axis});
    return halves[0] * sigmoid(halves[1]);
  });
}

}  // namespace spool
