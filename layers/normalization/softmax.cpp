#include "spool/layers/normalization/along_axis.h"
#include "spool/layers/normalization/exponentials.h"

namespace spool {
namespace {

using detail::Exponentials;

struct Softmax : detail::AlongAxis {
  static constexpr LayerInfo info = {
      .name = "softmax",
      .description =
          "exp(x) / sum(exp(x)). A row that is all minus infinity gives zeros, with gradient 0. "
          "Entries at plus infinity share the whole evenly.",
      .inputs = {Port("data").in_place()},
  };
  static const Formula& value() {
    static const Formula formula = [](Value x) { return Exponentials(x).probabilities(); };
    return formula;
  }
  void forward(Forward& c) const { c.run(value(), {c.input()}, {c.output()}, {.along = axis}); }
  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value y) { return y * (dy - sum(dy * y)); };
    const Tensor& output = c.unrounded_output(value(), {c.input()}, {.along = axis});
    c.run(gradient, {c.output_grad(), output}, {c.input_grad()}, {.along = axis});
  }
};

struct LogSoftmax : detail::AlongAxis {
  static constexpr LayerInfo info = {
      .name = "log_softmax",
      .description =
          "x - logsumexp(x). A row that is all minus infinity stays so, with gradient 0.",
      .inputs = {Port("data").in_place()},
  };
  static const Formula& value() {
    static const Formula formula = [](Value x) { return Exponentials(x).log_probabilities(); };
    return formula;
  }
  void forward(Forward& c) const { c.run(value(), {c.input()}, {c.output()}, {.along = axis}); }
  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value y) {
      return select(max(y) == -detail::infinity, 0, dy - exp(y) * sum(dy));
    };
    const Tensor& output = c.unrounded_output(value(), {c.input()}, {.along = axis});
    c.run(gradient, {c.output_grad(), output}, {c.input_grad()}, {.along = axis});
  }
};

const Registration<Softmax, LogSoftmax> softmax_layers;

}  // namespace

Tensor softmax(Tensor x, const AxisOptions& options) {
  return call(Softmax{{options}}, {std::move(x)});
}
Tensor log_softmax(Tensor x, const AxisOptions& options) {
  return call(LogSoftmax{{options}}, {std::move(x)});
}

}  // namespace spool
