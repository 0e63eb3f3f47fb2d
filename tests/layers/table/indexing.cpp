#include "layers/table/rows.h"

namespace table {

Rows indexing_rows() {
  Rows rows = {
      {"index_select axis=1",
       {{{B, 5, N}}, {{9}, index_below_5}},
       [](In in) {
         return Arrays{tabulate(with(in[0].shape, 1, 9), [&](const Index& i) {
           return in[0].at(with(i, 1, static_cast<std::int64_t>(in[1].values[i[1]])));
         })};
       },
       {{"out of range", {{{2}}, {{30}, index_below_5}}}}},
      {"gather axis=-2",
       {{{B, 5, N}}, {{B, 3, N}, index_below_5}},
       [](In in) {
         return Arrays{tabulate(in[1].shape, [&](const Index& i) {
           return in[0].at(with(i, 1, static_cast<std::int64_t>(in[1].at(i))));
         })};
       },
       {{"out of range", {{{2}}, {{30}, index_below_5}}},
        {"only on axis 0", {{{2, 3}}, {{2, 4}, index_below_5}}}}},
      {"argsort", {{{B, N}}}, [](In in) { return Arrays{ref::argsort(in[0], 1, 1)}; }},
      {"argsort axis=0 descending=true",
       {{{N, B}}},
       [](In in) { return Arrays{ref::argsort(in[0], 0, -1)}; }},
      {"scatter_argmax axis=1 size=5",
       {{{B, N, 2}}, {{B, N, 2}, index_below_5}},
       [](In in) {
         return Arrays{tabulate(with(in[0].shape, 1, 5), [&](const Index& j) {
           std::int64_t best = -1;
           for (std::int64_t i = 0; i < in[0].size(1); ++i) {
             if (in[1].at(with(j, 1, i)) != static_cast<double>(j[1])) continue;
             if (best < 0 || in[0].at(with(j, 1, i)) >= in[0].at(with(j, 1, best))) best = i;
           }
           return static_cast<double>(best);
         })};
       },
       {{"out of range", {{{30}}, {{30}, index_below_5}}, "size=2"}}},
  };
  for (Row& row : rows) row.takes_integers = true;
  rows.push_back(up_to(large, {"index_add axis=1",
                               {{{B, 5, N}}, {{9}, index_below_5}, {{B, 9, N}}},
                               [](In in) {
                                 return Arrays{tabulate(in[0].shape, [&](const Index& j) {
                                   return in[0].at(j) + sum_over(9, [&](std::int64_t i) {
                                            return in[1].values[i] == static_cast<double>(j[1])
                                                       ? in[2].at(with(j, 1, i))
                                                       : 0;
                                          });
                                 })};
                               },
                               {{"out of range", {{{2}}, {{30}, index_below_5}, {{30}}}},
                                {"values must", {{{5}}, {{3}, index_below_5}, {{4}}}}}}));
  // With one class, the draw is certain. indexing_test.cpp has its distribution.
  rows.push_back({"categorical axis=1",
                  {{{B, 1, N}}},
                  [](In in) { return Arrays{reduce_rows(in[0], 1, [](Elements) { return 0.0; })}; },
                  {{"are empty", {{{2, 0}}}}}});
  return rows;
}

}  // namespace table
