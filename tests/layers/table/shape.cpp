#include "layers/table/rows.h"

namespace table {

Rows shape_rows() {
  const auto selected = [](const Array& x, int axis, std::int64_t n) {
    return Array{without(x.shape, axis), ref::slice(x, axis, n, 1).values};
  };
  Rows rows = {
      {"reshape shape=-1,6",
       {{{B, 6, N}}},
       [](In in) { return Arrays{{{in[0].size(0) * in[0].size(2), 6}, in[0].values}}; },
       {{"[2, 3] cannot be reshaped to [4]", {{{2, 3}}}, "shape=4"},
        {"more than one", {{{4}}}, "shape=-1,-1"}}},
      {"broadcast_to shape=2,3,9",
       {{{3, 1}}},
       [](In in) {
         return Arrays{tabulate({2, 3, 9}, [&](const Index& i) { return in[0].at(i); })};
       },
       {{"broadcast", {{{2, 3}}}, "shape=3"}}},
      {"flip axis=0,-1",
       {{{B, 2, N}}},
       [](In in) {
         return Arrays{tabulate(in[0].shape, [&](const Index& i) {
           return in[0].at({in[0].size(0) - 1 - i[0], i[1], in[0].size(2) - 1 - i[2]});
         })};
       },
       {{"twice", {{{2, 2}}}, "axis=0,0"}}},
      {"permute axes=2,0,-2",
       {{{B, 2, N}}},
       [](In in) {
         return Arrays{tabulate({in[0].size(2), in[0].size(0), 2},
                                [&](const Index& i) { return in[0].at({i[1], i[2], i[0]}); })};
       },
       {{"each axis", {{{2, 2}}}, "axes=0,0"}}},
      {"slice axis=1 start=-6 end=99 step=2",
       {{{B, 7, N}}},
       [](In in) { return Arrays{ref::slice(in[0], 1, 1, 3, 2)}; },
       {{"step must be", {{{2}}}, "step=0"}}},
      {"select axis=1 index=-1",
       {{{B, 3, N}}},
       [=](In in) { return Arrays{selected(in[0], 1, 2)}; },
       {{"index -3 is outside", {{{2}}}, "index=-3"}}},
      {"slice_channel num_outputs=2 axis=-2",
       {{{B, 6, N}}},
       [](In in) { return Arrays{ref::slice(in[0], 1, 0, 3), ref::slice(in[0], 1, 3, 3)}; },
       {{"axis 1 of [32, 10] has size 10, which 3 outputs do not divide",
         {{{32, 10}}},
         "num_outputs=3"},
        {"squeeze_axis", {{{2, 4}}}, "num_outputs=2 squeeze_axis=1"}}},
      {"SliceChannel num_outputs=2 squeeze_axis=True",
       {{{B, 2, N}}},
       [=](In in) { return Arrays{selected(in[0], 1, 0), selected(in[0], 1, 1)}; }},
      {"split sizes=1,0,3 axis=1",
       {{{B, 4, N}}},
       [](In in) {
         return Arrays{ref::slice(in[0], 1, 0, 1), ref::slice(in[0], 1, 1, 0),
                       ref::slice(in[0], 1, 1, 3)};
       },
       {{"add up to 3", {{{4}}}, "sizes=1,2"}}},
      {"concat axis=-1",
       {{{B, N}}, {{B, N}}, {{B, 2}}},
       [](In in) { return Arrays{ref::concat(in, 1)}; },
       {{"only on axis 0", {{{2, 3}}, {{2, 4}}}}}},
      {"stack axis=1",
       {{{B, N}}, {{B, N}}},
       [](In in) {
         return Arrays{tabulate(inserted(in[0].shape, 1, 2),
                                [&](const Index& i) { return in[i[1]].at(without(i, 1)); })};
       },
       {{"data1 must be [2]", {{{2}}, {{3}}}}}},
      {"slice_scatter axis=1 start=1 step=2",
       {{{B, 5, N}}, {{2, N}}},
       [](In in) {
         return Arrays{tabulate(in[0].shape, [&](const Index& i) {
           return i[1] % 2 == 0 ? in[0].at(i) : in[1].at({i[1] / 2, i[2]});
         })};
       },
       {{"do not broadcast to the slice [4]", {{{4}}, {{3}}}}}},
  };
  for (Row& row : rows) row.takes_integers = true;
  return rows;
}

}  // namespace table
