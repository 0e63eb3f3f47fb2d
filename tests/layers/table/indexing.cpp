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
  };
  for (Row& row : rows) row.takes_integers = true;
  // With one class, the draw is certain. indexing_test.cpp has its distribution.
  rows.push_back({"categorical axis=1",
                  {{{B, 1, N}}},
                  [](In in) { return Arrays{reduce_rows(in[0], 1, [](Elements) { return 0.0; })}; },
                  {{"are empty", {{{2, 0}}}}}});
  return rows;
}

}  // namespace table
