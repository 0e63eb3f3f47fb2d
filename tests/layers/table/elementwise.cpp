#include <algorithm>
#include <cmath>
#include <numbers>

#include "layers/table/rows.h"

namespace table {
namespace {

Row unary(const char* call, double (*function)(double), Draw draw = any) {
  const auto reference = [=](In in) {
    return Arrays{elementwise(in, [=](Elements x) { return function(x[0]); })};
  };
  return and_integers({call, {{{B, N}, draw}}, reference});
}

Row binary(const char* call, double (*function)(double, double), Draw draw = any,
           const Index& rhs = {3, 1}) {
  const auto reference = [=](In in) {
    return Arrays{elementwise(in, [=](Elements x) { return function(x[0], x[1]); })};
  };
  return and_integers(
      {call, {{{B, 3, N}, draw}, {rhs, draw}}, reference, {{"[2, 3] and [4]", {{{2, 3}}, {{4}}}}}});
}

/// -gamma + the sum over k of 1 / (k + 1) - 1 / (k + x), with an integral for the far terms.
double digamma_by_its_series(double x) {
  constexpr int far = 500;
  const auto tail = [](double z) { return std::log(z) + 1 / (24 * z * z); };
  double total = tail(far + x - 0.5) - tail(far + 0.5) - std::numbers::egamma;
  for (int k = far - 1; k >= 0; --k) total += 1.0 / (k + 1) - 1 / (k + x);
  return total;
}

Row shift_relu(const std::string& settings, std::int64_t groups_each, double (*function)(double)) {
  const auto reference = [=](In in) {
    return Arrays{elementwise(in, [=](Elements x) { return function(x[0]); }),
                  tabulate({in[0].size(0) * groups_each}, [](const Index&) { return 0.25; })};
  };
  return {"shift_relu shift=0.25 range=0.5 " + settings,
          {{{B, 2, N}}},
          reference,
          {{"[n, k, ...], not [5]", {{{5}}}}, {"act_v1, act_v2", {{{2, 2}}}, "act_type=act_v3"}}};
}

}  // namespace

Rows elementwise_rows() {
  return {
      up_to(infinite, unary("relu", [](double x) { return std::max(x, 0.0); })),
      up_to(infinite, unary("sigmoid", ref::logistic)),
      up_to(infinite, unary("tanh", [](double x) { return std::tanh(x); })),
      up_to(infinite, unary("softplus", [](double x) { return std::log1p(std::exp(x)); })),
      up_to(infinite, unary("silu", [](double x) { return x * ref::logistic(x); })),
      up_to(infinite,
            unary("gelu", [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; })),
      up_to(infinite, unary("gelu approximate=tanh",
                            [](double x) {
                              return x *
                                     (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                                                    (x + 0.044715 * x * x * x))) /
                                     2;
                            })),
      unary("signed_sqrt eps=0.01", [](double x) { return x * std::pow(x * x + 0.01, -0.25); }),
      unary("exp", [](double x) { return std::exp(x); }),
      unary(
          "log", [](double x) { return std::log(x); }, positive),
      unary(
          "log1p", [](double x) { return std::log1p(x); }, positive),
      unary(
          "sqrt", [](double x) { return std::sqrt(x); }, positive),
      unary("abs", [](double x) { return std::abs(x); }),
      unary("neg", [](double x) { return -x; }),
      unary("sin", [](double x) { return std::sin(x); }),
      unary("cos", [](double x) { return std::cos(x); }),
      up_to(infinite,
            unary("clamp min=-1 max=1", [](double x) { return std::clamp(x, -1.0, 1.0); })),
      up_to(infinite,
            unary("elu alpha=0.5", [](double x) { return x > 0 ? x : std::expm1(x) / 2; })),
      up_to(infinite,
            unary("mish", [](double x) { return x * std::tanh(std::log1p(std::exp(x))); })),
      up_to(infinite,
            unary("hardswish", [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; })),
      unary("expm1", [](double x) { return std::expm1(x); }),
      up_to(infinite, unary("erf", [](double x) { return std::erf(x); })),
      up_to(infinite, unary("erfc", [](double x) { return std::erfc(x); })),
      unary("sinh", [](double x) { return std::sinh(x); }),
      unary("asinh", [](double x) { return std::asinh(x); }),
      unary(
          "lgamma", [](double x) { return std::log(std::tgamma(x)); }, positive),
      unary("digamma", digamma_by_its_series, positive),
      unary("round", [](double x) { return std::nearbyint(x); }),
      unary("round toward=zero", [](double x) { return std::trunc(x); }),
      binary("prelu", [](double x, double slope) { return x > 0 ? x : slope * x; }),
      binary("atan2", [](double y, double x) { return std::atan2(y, x); }),
      binary("logaddexp", [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); }),
      up_to(large, binary(
                       "remainder", [](double a, double b) { return std::fmod(a, b); }, positive)),
      unary("cast dtype=f64", [](double x) { return x; }),
      unary("detach", [](double x) { return x; }),
      binary("add", [](double a, double b) { return a + b; }),
      binary("add", [](double a, double b) { return a + b; }, any, {B, 3, N}),
      binary("sub", [](double a, double b) { return a - b; }, any, {B, 3, N}),
      binary("mul", [](double a, double b) { return a * b; }, any, {N}),
      binary("mul", [](double a, double b) { return a * b; }, any, {B, 3, N}),
      binary(
          "div", [](double a, double b) { return a / b; }, positive),
      binary(
          "pow", [](double a, double b) { return std::pow(a, b); }, positive),
      binary("maximum", [](double a, double b) { return std::max(a, b); }),
      binary("minimum", [](double a, double b) { return std::min(a, b); }, any, {}),
      binary(
          "eq", [](double a, double b) -> double { return a == b ? 1 : 0; }, sign),
      binary(
          "ne", [](double a, double b) -> double { return a != b ? 1 : 0; }, sign),
      binary(
          "lt", [](double a, double b) -> double { return a < b ? 1 : 0; }, sign),
      binary(
          "le", [](double a, double b) -> double { return a <= b ? 1 : 0; }, sign),
      binary(
          "gt", [](double a, double b) -> double { return a > b ? 1 : 0; }, sign),
      binary(
          "ge", [](double a, double b) -> double { return a >= b ? 1 : 0; }, sign),
      and_integers({"where",
                    {{{B, N}, flag}, {{B, N}}, {{N}}},
                    [](In in) {
                      return Arrays{
                          elementwise(in, [](Elements x) { return x[0] != 0 ? x[1] : x[2]; })};
                    },
                    {{"condition must have the dtype bool", {{{2}}, {{2}}, {{2}}}}}}),
      up_to(large, {"lerp",
                    {{{B, 3, N}}, {{3, N}}, {{B, 3, 1}}},
                    [](In in) {
                      return Arrays{
                          elementwise(in, [](Elements x) { return x[0] + x[2] * (x[1] - x[0]); })};
                    },
                    {{"do not broadcast", {{{2}}, {{3}}, {{2}}}}},
                    true}),
      up_to(large, {"erase_and_add",
                    {{{B, 3, N}}, {{B, 1, N}}, {{B, 3, 1}}, {{B, 3, 1}}},
                    [](In in) {
                      return Arrays{elementwise(
                          in, [](Elements x) { return x[0] * (1 - x[1] * x[2]) + x[1] * x[3]; })};
                    },
                    {{"do not broadcast", {{{2}}, {{3}}, {{2}}, {{2}}}}},
                    true}),
      {"dropout p=0.25", {{{B, N}}}, [](In in) { return in; }, {{"from 0 to 1", {{{2}}}, "p=1.5"}}},
      shift_relu("slope=0.125", 1,
                 [](double x) { return x > 0.25 ? x : (x - 0.25) * 0.125 + 0.25; }),
      shift_relu("act_type=act_v2 sum_type=sum_v2", 2,
                 [](double x) { return std::max(x + 0.25, 0.0); }),
  };
}

}  // namespace table
