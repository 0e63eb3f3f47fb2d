#include <cmath>

#include "layers/table/rows.h"

namespace table {

Rows normalization_rows() {
  const auto normalized = [](int axis, double (*statistic)(Elements),
                             double (*function)(double, double)) {
    return [=](In in) { return Arrays{ref::normalize(in[0], axis, statistic, function)}; };
  };
  const auto divide = [](double x, double total) { return x / total; };
  const auto probability = [](double x, double log_total) { return std::exp(x - log_total); };
  const auto cosine = [=](int axis) {
    return [=](In in) {
      const Arrays parts = {ref::dot(in, axis), reduce_rows(in[0], axis, ref::length),
                            reduce_rows(in[1], axis, ref::length)};
      return Arrays{elementwise(parts, [](Elements x) { return x[0] / x[1] / x[2]; })};
    };
  };
  return {
      up_to(infinite, {"softmax",
                       {{{B, N}}},
                       normalized(1, ref::log_sum_exp, probability),
                       {{"axis 3", {{{2, 2}}}, "axis=3"}}}),
      up_to(infinite,
            {"softmax axis=1", {{{B, N, 9}}}, normalized(1, ref::log_sum_exp, probability)}),
      up_to(infinite, {"log_softmax",
                       {{{B, N}}},
                       normalized(1, ref::log_sum_exp,
                                  [](double x, double log_total) { return x - log_total; })}),
      {"sum_to_one_norm",
       {{{B, N}, positive}},
       normalized(1, ref::total, divide),
       {{"must be positive, not 0 (row 0)", {{{2, 0}}}}}},
      {"sum_to_one_norm axis=1", {{{B, 3, N}, positive}}, normalized(1, ref::total, divide)},
      {"sharpen",
       {{{B, N}, positive}, {{B, 1}, positive}},
       [=](In in) {
         return Arrays{
             ref::normalize(elementwise(in, [](Elements x) { return std::pow(x[0], x[1]); }), 1,
                            ref::total, divide)};
       },
       {{"a power of [2, 1]", {{{2, 3}, positive}, {{2, 3}}}},
        {"at least 0", {{{2, 30}}, {{2, 1}}}}}},
      up_to(large, {"layer_norm eps=0.01",
                    {{{B, 2, N}}, {{N}}, {{N}}},
                    [](In in) { return Arrays{ref::layer_norm(in[0], in[1], in[2], 0.01)}; },
                    {{"trailing axes", {{{2, 3}}, {{2}}, none}},
                     {"bias must be [3]", {{{2, 3}}, {{3}}, {{2}}}}}}),
      up_to(large, {"layer_norm",
                    {{{B, 3, N}}, {{3, N}}, none},
                    [](In in) { return Arrays{ref::layer_norm(in[0], in[1], in[2], 1e-5)}; }}),
      {"cosine_similarity",
       {{{B, N, 5}}, {{B, 1, 5}}},
       cosine(2),
       {{"do not broadcast", {{{2, 3}}, {{2, 4}}}}}},
      {"cosine_similarity axis=2", {{{B, 2, 5, 1}}, {{B, 1, 5, N}}}, cosine(2)},
      {"cosine_similarity axis=1", {{{B, 3, N}}, {{B, 3, N}}}, cosine(1)},
      up_to(large, {"group_norm groups=2 eps=0.01",
                    {{{B, 6, N}}, {{6}}, {{6}}},
                    [](In in) {
                      const Array& x = in[0];
                      const Index row = {3 * x.size(2)};
                      Array z =
                          ref::layer_norm({{2 * x.size(0), row[0]}, x.values},
                                          tabulate(row, [](const Index&) { return 1; }), {}, 0.01);
                      z.shape = x.shape;
                      return Arrays{elementwise({z, {{6, 1}, in[1].values}, {{6, 1}, in[2].values}},
                                                [](Elements v) { return v[0] * v[1] + v[2]; })};
                    },
                    {{"2 groups do not divide", {{{1, 3}}, none, none}, "groups=2"}}}),
      up_to(large, {"rms_norm eps=0.01",
                    {{{B, 3, N}}, {{N}}},
                    [](In in) {
                      const auto size = [](Elements row) {
                        return std::sqrt(
                            std::pow(ref::length(row), 2) / static_cast<double>(row.size()) + 0.01);
                      };
                      return Arrays{elementwise(
                          {ref::normalize(in[0], 2, size, [](double x, double s) { return x / s; }),
                           in[1]},
                          [](Elements x) { return x[0] * x[1]; })};
                    },
                    {{"weight must be [3]", {{{2, 3}}, {{2}}}}}}),
      up_to(large, {"batch_norm",
                    {{{B, 3, N}}, {{3}}, {{3}}, {{3}}, {{3}, positive}},
                    [](In in) {
                      return Arrays{tabulate(in[0].shape, [&](const Index& i) {
                        const auto of = [&](int n) { return in[n].values[i[1]]; };
                        return (in[0].at(i) - of(3)) / std::sqrt(of(4) + 1e-5) * of(1) + of(2);
                      })};
                    },
                    {{"running_var must be [3]", {{{2, 3}}, {{3}}, {{3}}, {{3}}, {{2}}}}}}),
  };
}

}  // namespace table
