#include "layers/table/rows.h"

namespace table {

Rows sketch_rows() {
  const Input buckets = {{N}, index_below_5};
  const Input signs = {{N}, sign};
  const Rows rows = {
      {"count_sketch out_dim=6 processing_batch_size=2",
       {{{B, 3, N}}, buckets, {{1, N}, sign}},
       [](In in) { return Arrays{ref::count_sketch(in[0], in[1], in[2], 6)}; },
       {{"out of range", {{{30}}, {{30}, index_below_5}, {{30}, sign}}, "out_dim=2"},
        {"not a whole number", {{{3}}, {{3}, positive}, {{3}, sign}}, "out_dim=9"},
        {"needs h of [3] or [1, 3]", {{{3}}, {{4}, index_below_5}, {{3}, sign}}, "out_dim=9"}}},
      {"circular_convolution",
       {{{B, 14}}, {{B, 14}}},
       [](In in) { return Arrays{ref::circular_convolution(in[0], in[1])}; },
       {{"same size", {{{3}}, {{1}}}}}},
      {"circular_convolution",
       {{{N, 5}}, {{5}}},
       [](In in) { return Arrays{ref::circular_convolution(in[0], in[1])}; }},
      {"compact_bilinear out_dim=7",
       {{{B, 2, N}}, {{B, 2, N}}, buckets, signs, buckets, signs},
       [](In in) { return Arrays{ref::compact_bilinear(in, 7)}; },
       {{"only in their channels",
         {{{1, 2, 3}},
          {{1, 3, 3}},
          {{3}, index_below_5},
          {{3}, sign},
          {{3}, index_below_5},
          {{3}, sign}},
         "out_dim=7"}}},
      {"compact_bilinear out_dim=6",
       {{{B, 1, 9}},
        {{B, 1, 8}},
        {{9}, index_below_5},
        {{9}, sign},
        {{8}, index_below_5},
        {{8}, sign}},
       [](In in) { return Arrays{ref::compact_bilinear(in, 6)}; }},
  };
  return up_to(large, rows);
}

}  // namespace table
