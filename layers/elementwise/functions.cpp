#include <cmath>
#include <limits>
#include <numbers>

#include "spool/layers/authoring.h"
#include "spool/layers/composing.h"
#include "spool/layers/elementwise/term_pair.h"
#include "spool/layers/elementwise/unary.h"
#include "spool/layers/reduction.h"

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

struct Expm1 : Elementwise<Expm1> {
  static constexpr LayerInfo info = unary("expm1", "exp(x) - 1, accurate near 0.");
  static Value value(Value x) { return expm1(x); }
};

struct Logaddexp : Elementwise<Logaddexp> {
  static constexpr LayerInfo info =
      detail::binary("logaddexp", "log(exp(lhs) + exp(rhs)), without overflow.");
  /// a - b, but 0 between equal infinities.
  static Value gap(Value a, Value b) { return select(a == b && is_nan(a - b), 0, a - b); }
  static Value value(Value a, Value b) {
    return select(a > b, a, b) + log1p(exp(select(a > b, -gap(a, b), gap(a, b))));
  }
  static Values gradient(Value dy, Value /*y*/, Value a, Value b) {
    return {dy * sigmoid(gap(a, b)), dy * sigmoid(-gap(a, b))};
  }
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

const Registration<Exp, Log, Log1p, Expm1, Logaddexp, Sqrt, Abs, Neg, Sin, Cos, Clamp> functions;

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

Tensor expm1(Tensor x) { return call(Expm1{}, {std::move(x)}); }
Tensor logaddexp(const Term& a, const Term& b) { return detail::compute<Logaddexp>(a, b); }

Tensor rsqrt(const Tensor& x) {
  return detail::in_reals("rsqrt", x, [](const Tensor& v) { return 1 / sqrt(v); });
}

// In f64, so that the logarithm of a power of the base rounds to a whole number in f32.
Tensor log2(const Tensor& x) {
  return cast(log(cast(x, DType::f64)) / std::numbers::ln2, detail::floating(x.dtype()));
}
Tensor log10(const Tensor& x) {
  return cast(log(cast(x, DType::f64)) / std::numbers::ln10, detail::floating(x.dtype()));
}

Tensor logit(const Tensor& x) {
  return detail::in_reals("logit", x, [](const Tensor& p) { return log(p / (1 - p)); });
}

Tensor hypot(const Tensor& a, const Tensor& b) {
  return detail::named("hypot", [&] {
    const Shape shape = broadcast_shapes(a.shape(), b.shape());
    const DType dtype = detail::floating(promote(a.dtype(), b.dtype()));
    const Tensor legs =
        stack({broadcast_to(cast(a, dtype), shape), broadcast_to(cast(b, dtype), shape)});
    // One infinite leg decides it, even beside NaN.
    return where(isinf(a) | isinf(b), std::numeric_limits<double>::infinity(),
                 norm(legs, {.axis = 0}));
  });
}

Tensor xlogy(const Tensor& x, const Tensor& y) {
  return detail::named("xlogy", [&] {
    const Tensor has_no_logarithm = (y <= 0) | isinf(y);
    const Tensor product = x * log(where((x == 0) & has_no_logarithm, 1, detail::widened(y)));
    return cast(product, detail::floating(promote(x.dtype(), y.dtype())));
  });
}

}  // namespace spool
