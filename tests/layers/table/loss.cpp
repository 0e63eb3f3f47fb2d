#include <algorithm>
#include <cmath>

#include "layers/table/rows.h"

namespace table {

Rows loss_rows() {
  return {
      up_to(infinite, {"cross_entropy reduction=none ignore_index=2",
                       {{{N, 11}}, {{N}, index_below_5}, none},
                       [](In in) { return Arrays{ref::cross_entropy_terms(in[0], in[1], 2, 0)}; },
                       {{"a label of [2], not [2, 1]", {{{2, 5}}, {{2, 1}, index_below_5}, none}},
                        {"label must have an integer", {{{2, 5}}, {{2}}, none}},
                        {"not one of the classes", {{{30, 2}}, {{30}, index_below_5}, none}}}}),
      up_to(large, {"cross_entropy label_smoothing=0.25 ignore_index=2",
                    {{{B, 9}}, {{B}, index_below_5}, none},
                    [](In in) {
                      const auto counted =
                          static_cast<double>(in[1].size(0) - std::ranges::count(in[1].values, 2));
                      return Arrays{
                          {{},
                           {ref::total(ref::cross_entropy_terms(in[0], in[1], 2, 0.25).values) /
                            std::max(counted, 1.0)}}};
                    }}),
      {"cross_entropy reduction=none",
       {{{N, 9}}, {{N}, index_below_5}, {{9}, positive}},
       [](In in) {
         const Array terms = ref::cross_entropy_terms(in[0], in[1], -100, 0);
         return Arrays{elementwise({terms, in[1]}, [&](Elements x) {
           return x[0] * in[2].values[static_cast<std::size_t>(x[1])];
         })};
       },
       {{"weight must be [5]", {{{2, 5}}, {{2}, index_below_5}, {{4}}}}}},
      {"mse_loss reduction=none",
       {{{B, N}}, {{B, N}}},
       [](In in) {
         return Arrays{elementwise(in, [](Elements x) { return std::pow(x[0] - x[1], 2); })};
       },
       {{"target must be [2], not [2, 1]", {{{2}}, {{2, 1}}}}}},
      {"huber_loss delta=1.5 reduction=none",
       {{{B, N}}, {{B, N}}},
       [](In in) {
         return Arrays{elementwise(in, [](Elements x) {
           const double d = std::abs(x[0] - x[1]);
           return d <= 1.5 ? d * d / 2 : 1.5 * (d - 0.75);
         })};
       }},
      {"binary_cross_entropy_with_logits reduction=sum",
       {{{B, N}}, {{B, N}, positive}},
       [](In in) {
         const auto term = [](Elements x) {
           return -x[1] * std::log(ref::logistic(x[0])) -
                  (1 - x[1]) * std::log(ref::logistic(-x[0]));
         };
         return Arrays{{{}, {ref::total(elementwise(in, term).values)}}};
       },
       {{"target must be [3], not [3, 1]", {{{3}}, {{3, 1}}}}}},
  };
}

}  // namespace table
