#include "layers/table/rows.h"

namespace table {

Rows linear_rows() {
  const auto product = [](In in) { return Arrays{ref::matmul(in[0], in[1])}; };
  const auto affine = [](In in) {
    const Array weight = tabulate({in[1].size(1), in[1].size(0)},
                                  [&](const Index& i) { return in[1].at({i[1], i[0]}); });
    const Array y = ref::matmul(in[0], weight);
    return Arrays{
        in[2].values.empty() ? y : elementwise({y, in[2]}, [](Elements x) { return x[0] + x[1]; })};
  };
  return {
      {"matmul",
       {{{B, 3, N}}, {{N, 4}}},
       product,
       {{"inner sizes of [2, 3] and [4, 2]", {{{2, 3}}, {{4, 2}}}},
        {"leading axes", {{{2, 1, 1}}, {{3, 1, 1}}}},
        {"not []", {{{}}, {{2}}}}}},
      {"matmul", {{{B, 3, 3}}, {{B, 3, 3}}}, product},
      {"matmul", {{{2, B, 1, 9}}, {{1, 9, N}}}, product},
      {"matmul", {{{1, 5, N}}, {{2, B, N, 1}}}, product},
      {"matmul",
       {{{N}}, {{N}}},
       [](In in) {
         return Arrays{
             {{},
              ref::matmul({{1, in[0].size(0)}, in[0].values}, {{in[1].size(0), 1}, in[1].values})
                  .values}};
       }},
      {"linear",
       {{{B, 2, N}}, {{3, N}}, {{3}}},
       affine,
       {{"needs data of [..., 3], not [2, 4]", {{{2, 4}}, {{5, 3}}, none}},
        {"bias must be [5]", {{{2, 3}}, {{5, 3}}, {{3}}}}}},
      {"linear", {{{1, 5}}, {{N, 5}}, none}, affine},
      {"embedding",
       {{{B, 4}, index_below_5}, {{5, N}}},
       [](In in) {
         return Arrays{tabulate({in[0].size(0), 4, in[1].size(1)}, [&](const Index& i) {
           return in[1].at({static_cast<std::int64_t>(in[0].at({i[0], i[1]})), i[2]});
         })};
       },
       {{"out of range for size 2", {{{30}, index_below_5}, {{2, 3}}}},
        {"integer dtype", {{{2}}, {{2, 3}}}}}},
  };
}

}  // namespace table
