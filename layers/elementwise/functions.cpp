#include <cmath>

#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/elementwise/unary.h"

namespace spool {
namespace {

using detail::unary;
using detail::unless_zero;

struct Exp : Elementwise<Exp> {
  static constexpr LayerInfo info = unary("exp", "e to the power x.");
  static Value value(Value x) { return exp(x); }
  static Value gradient(Value dy, Value y, Value /*x*/) { return unless_zero(dy, dy * y); }
};

struct Log : Elementwise<Log> {
  static constexpr LayerInfo info = unary("log", "The natural logarithm.");
  static Value value(Value x) { return log(x); }
  static Value gradient(Value dy, Value /*y*/, Value x) { return unless_zero(dy, dy / x); }
};

struct Log1p : Elementwise<Log1p> {
  static constexpr LayerInfo info = unary("log1p", "log(1 + x), accurate near 0.");
  static Value value(Value x) { return log1p(x); }
  static Value gradient(Value dy, Value /*y*/, Value x) { return unless_zero(dy, dy / (1 + x)); }
};

struct Sqrt : Elementwise<Sqrt> {
  static constexpr LayerInfo info = unary("sqrt", "The square root.");
  static Value value(Value x) { return sqrt(x); }
  static Value gradient(Value dy, Value y, Value /*x*/) { return unless_zero(dy, dy / (y + y)); }
};

struct Abs : Elementwise<Abs, ResultType::promoted> {
  static constexpr LayerInfo info = unary("abs", "|x|, with gradient 0 at 0.");
  static Value value(Value x) { return abs(x); }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    return select(x > 0, dy, select(x < 0, -dy, 0));
  }
};

struct Neg : Elementwise<Neg, ResultType::promoted> {
  static constexpr LayerInfo info = unary("neg", "-x");
  void infer(Inference& c) const {
    if (c.input().dtype() == DType::boolean) fail("bool has no negative; cast it, or use == 0");
    Elementwise::infer(c);
  }
  static Value value(Value x) { return -x; }
  static Value gradient(Value dy, Value /*y*/, Value /*x*/) { return -dy; }
};

struct Sin : Elementwise<Sin> {
  static constexpr LayerInfo info = unary("sin", "The sine, of radians.");
  static Value value(Value x) { return sin(x); }
  static Value gradient(Value dy, Value /*y*/, Value x) { return dy * cos(x); }
};

struct Cos : Elementwise<Cos> {
  static constexpr LayerInfo info = unary("cos", "The cosine, of radians.");
  static Value value(Value x) { return cos(x); }
  static Value gradient(Value dy, Value /*y*/, Value x) { return -dy * sin(x); }
};

struct Clamp : Elementwise<Clamp, ResultType::promoted>, ClampOptions {
  static constexpr LayerInfo info =
      unary("clamp", "x, kept between two bounds. The gradient passes on the bounds too.");
  void declare(Fields& f) {
    f("min", min, "The lower bound.");
    f("max", max, "The upper bound.", {.min = min});
  }
  std::array<Scalar, 2> numbers() const { return {min, max}; }

  void infer(Inference& c) const {
    const bool are_whole = min == std::floor(min) && max == std::floor(max);
    if (!are_whole && !is_floating(c.input().dtype()))
      fail("min and max must be whole numbers for data of {}", c.input().dtype());
    Elementwise::infer(c);
  }

  static Value value(Value x, Value low, Value high) { return minimum(maximum(x, low), high); }
  static Value gradient(Value dy, Value /*y*/, Value x, Value low, Value high) {
    return select(x >= low && x <= high, dy, 0);
  }

  void forward(Forward& c) const {
    if (is_floating(c.input().dtype())) return Elementwise::forward(c);
    // As reals, large integers would be rounded.
    static const Formula on_integers = &value;
    const auto whole = [](double bound) {
      return static_cast<std::int64_t>(
          std::fmin(std::fmax(bound, -0x1p63), std::nextafter(0x1p63, 0)));
    };
    c.run(on_integers, {c.input(), whole(min), std::isinf(max) ? INT64_MAX : whole(max)},
          {c.output()});
  }
};

const Registration<Exp, Log, Log1p, Sqrt, Abs, Neg, Sin, Cos, Clamp> functions;

}  // namespace

Tensor exp(Tensor x) { return call(Exp{}, {std::move(x)}); }
Tensor log(Tensor x) { return call(Log{}, {std::move(x)}); }
Tensor log1p(Tensor x) { return call(Log1p{}, {std::move(x)}); }
Tensor sqrt(Tensor x) { return call(Sqrt{}, {std::move(x)}); }
Tensor abs(Tensor x) { return call(Abs{}, {std::move(x)}); }
Tensor neg(Tensor x) { return call(Neg{}, {std::move(x)}); }
Tensor sin(Tensor x) { return call(Sin{}, {std::move(x)}); }
Tensor cos(Tensor x) { return call(Cos{}, {std::move(x)}); }
Tensor clamp(Tensor x, const ClampOptions& options) {
  return call(Clamp{{}, options}, {std::move(x)});
}

}  // namespace spool
