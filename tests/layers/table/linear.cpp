#include <cmath>

#include "layers/table/rows.h"

namespace table {
namespace {

enum class Sees : std::uint8_t { masked, earlier };

Arrays attended(In in, double scale, Sees sees) {
  const Array& query = in[0];
  const int last = static_cast<int>(query.shape.size()) - 1;
  const std::int64_t keys = in[1].size(-2);
  const Array terms = tabulate(with(query.shape, last, keys), [&](const Index& i) {
    if (sees == Sees::masked ? in[3].at(i) == 0 : i[last] > i[last - 1]) return 0.0;
    const double bias = in.size() > 4 ? in[4].at(i) : 0;
    return std::exp(bias + scale * sum_over(query.size(-1), [&](std::int64_t d) {
                             return query.at(with(i, last, d)) *
                                    in[1].at(with(with(i, last - 1, i[last]), last, d));
                           }));
  });
  return {tabulate(with(query.shape, last, in[2].size(-1)), [&](const Index& i) {
    const double total = sum_over(keys, [&](std::int64_t s) { return terms.at(with(i, last, s)); });
    const double mixed = sum_over(keys, [&](std::int64_t s) {
      return terms.at(with(i, last, s)) * in[2].at(with(i, last - 1, s));
    });
    return total == 0 ? 0 : mixed / total;
  })};
}

}  // namespace

Rows linear_rows() {
  const auto product = [](In in) { return Arrays{ref::matmul(in[0], in[1])}; };
  const auto affine = [](In in) {
    const Array weight = tabulate({in[1].size(1), in[1].size(0)},
                                  [&](const Index& i) { return in[1].at({i[1], i[0]}); });
    const Array y = ref::matmul(in[0], weight);
    return Arrays{
        in[2].values.empty() ? y : elementwise({y, in[2]}, [](Elements x) { return x[0] + x[1]; })};
  };
  const Rows rows = {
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
      {"attention scale=0.25",
       {{{B, 2, 3, 4}}, {{1, N, 4}}, {{B, 2, N, 2}}, {{3, N}, flag}},
       [](In in) { return attended(in, 0.25, Sees::masked); },
       {{"query, key and value must be", {{{2, 3}}, {{2, 4}}, {{2, 4}}, none}},
        {"do not broadcast", {{{2, 1, 3}}, {{3, 1, 3}}, {{1, 3}}, none}},
        {"mask must be bool", {{{2, 3}}, {{2, 3}}, {{2, 3}}, {{2}}}}}},
      {"attention causal=True",
       {{{B, 5, N}}, {{B, 5, N}}, {{B, 5, 3}}, none},
       [](In in) { return attended(in, 1 / std::sqrt(in[0].size(-1)), Sees::earlier); }},
      {"biased_attention scale=0.25",
       {{{B, 2, 3, 4}}, {{1, N, 4}}, {{B, 2, N, 2}}, {{3, N}, flag}, {{2, 1, N}}},
       [](In in) { return attended(in, 0.25, Sees::masked); },
       {{"bias must be floating and broadcast to [2, 2]",
         {{{2, 3}}, {{2, 3}}, {{2, 3}}, none, {{3}}}}}},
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
  return up_to(large, rows);
}

}  // namespace table
